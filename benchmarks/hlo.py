"""Counting what a compiled GPU program does, from the text of its scheduled HLO."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_STEP = re.compile(
    r"^  (?:ROOT )?%(?P<name>\S+) = (?P<type>.+?) (?P<op>[a-z][\w-]*)\((?P<rest>.*)$", re.M
)
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")
_NO_KERNEL = {"bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_READS_PART = {"dynamic-slice", "gather", "slice"}
_WRITES_PART = {"dynamic-update-slice": 1, "scatter": 2}  # and which operand is the update
_MOVES = {"broadcast", "concatenate", "copy", "iota", "pad", "reshape", "reverse", "transpose"}
_NO_ARITHMETIC = {*_NO_KERNEL, *_READS_PART, *_MOVES, "dynamic-update-slice"}


class Step(NamedTuple):
    op: str
    elements: int
    bytes: int
    operands: list[str]
    rest: str

    def callee(self, role: str) -> str:
        """For a branch, the one that does the work."""
        return re.findall(r"%([\w.-]+)", re.search(role + r"=(\{.*?\}|\S+)", self.rest)[1])[-1]


def _step(found: re.Match) -> Step:
    arrays = [
        (math.prod(int(n) for n in shape.split(",") if n), int(bits or 8) // 8)
        for bits, shape in _ARRAY.findall(found["type"])
    ]
    operands = re.findall(r"%([\w.-]+)", found["rest"].partition("), ")[0])
    size = sum(count * width for count, width in arrays)
    return Step(found["op"], sum(count for count, _ in arrays), size, operands, found["rest"])


class Program:
    def __init__(self, text: str) -> None:
        blocks = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S)
        self._entry = next(name for entry, name, _ in blocks if entry)
        self._bodies = {
            name: {found["name"]: _step(found) for found in _STEP.finditer(body)}
            for _, name, body in blocks
        }

    def total(self) -> Counter:
        """One pass. A loop or branch that the host must test is open, and counts as taken once."""
        return sum((counts for _, counts in self.kernels()), Counter())

    def kernels(self, computation: str = "", turns: int = 1) -> Iterator[tuple[str, Counter]]:
        body = self._bodies[computation or self._entry]
        for name, step in body.items():
            if step.op == "while":
                if known := re.search(r'known_trip_count":\{"n":"(\d+)', step.rest):
                    yield from self.kernels(step.callee("body"), turns * int(known[1]))
                else:
                    yield name, Counter(open=turns)
                    for role in "condition", "body":
                        yield from self.kernels(step.callee(role), turns)
            elif step.op == "conditional":
                yield name, Counter(open=turns)
                yield from self.kernels(
                    step.callee("(?:branch_computations|true_computation)"), turns
                )
            elif step.op == "call":
                yield from self.kernels(step.callee("to_apply"), turns)
            elif step.op not in _NO_KERNEL and not step.op.endswith("-done"):
                moved, operations = self._work(step, body)
                yield (
                    name,
                    Counter(kernels=turns, bytes=turns * moved, operations=turns * operations),
                )

    def _work(self, kernel: Step, outer: dict[str, Step]) -> tuple[int, int]:
        """Bytes read and written, and arithmetic on elements. A library's arithmetic is unseen."""
        if kernel.op == "fusion-start":  # a copy of one slice, to or from a stack
            return 2 * min(outer[x].bytes for x in kernel.operands if outer[x].elements > 1), 0
        if "calls=" not in kernel.rest:
            return kernel.bytes + sum(outer[x].bytes for x in kernel.operands), 0
        body = self._bodies[kernel.callee("calls")]
        readers = {name: [] for name in body}
        for name, step in body.items():
            for operand in step.operands:
                readers[operand].append((name, step))

        def read(name: str) -> int:
            def by(own: str, step: Step) -> int:
                if step.op == "bitcast":
                    return read(own)
                if step.operands[0] == name and step.op in {*_READS_PART, *_WRITES_PART}:
                    return step.bytes * (step.op in _READS_PART)
                return body[name].bytes

            return min(sum(by(*reader) for reader in readers[name]), body[name].bytes)

        written, operations = kernel.bytes, 0
        for step in body.values():
            if step.op in _WRITES_PART:
                written -= step.bytes - body[step.operands[_WRITES_PART[step.op]]].bytes
            if step.op not in _NO_ARITHMETIC:
                operations += max(
                    [
                        step.elements,
                        *(body[x].elements for x in step.operands[:1] if step.op == "reduce"),
                    ]
                )
        inputs = sum(read(name) for name, step in body.items() if step.op == "parameter")
        return max(written, 0) + inputs, operations
