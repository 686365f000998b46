"""A TOML file whose errors know their line."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import accumulate, islice
from operator import getitem
from pathlib import Path
from typing import Any

Place = tuple[str, ...]
MOST_BYTES = 2**20
MOST_DEPTH = 20
_LONGEST_MESSAGE = 1000

# Closing quotes are optional, so that text which never closes is read once.
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}|"(?:\\.|[^"\\\n])*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*",
    re.DOTALL,
)
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MOST_DEPTH}}}")


class LocatedError(ValueError):
    pass


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8-sig") as file:
                self.text = file.read(MOST_BYTES + 1)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text; save it with that encoding") from None
        if len(self.text) > MOST_BYTES:
            raise ValueError(f"{path} is over 1 MB; put large arrays in an .npz file")
        if _nests_too_deep(self.text):
            raise ValueError(f"{path} nests arrays, tables or keys over {MOST_DEPTH} deep")
        try:
            self.root = tomllib.loads(self.text)
        except ValueError as error:
            line = re.search(r"at line (\d+), column \d+\)$", str(error))
            shown = f": {self.text.split(chr(10))[int(line[1]) - 1].strip()!r}" if line else ""
            raise ValueError(_one_line(f"{path} is not valid TOML: {error}{shown}")) from None

    def __getitem__(self, place: Place) -> Any:
        return reduce(getitem, place, self.root)

    def error(self, place: Place, message: str) -> LocatedError:
        line = next(filter(None, (self._line(place[:n]) for n in range(len(place), 0, -1))), None)
        where = [str(self.path), *([f"line {line}"] if line else []), ".".join(place)]
        return LocatedError(_one_line(f"{', '.join(filter(None, where))}: {message}"))

    @contextmanager
    def blame(self, place: Place) -> Iterator[None]:
        """Give a `ValueError` this place, or that of the key that its message starts with."""
        try:
            yield
        except LocatedError:
            raise
        except ValueError as error:
            subject, table = re.split(r"\W", str(error))[0], self[place]
            inner = (subject,) if isinstance(table, dict) and subject in table else ()
            raise self.error(place + inner, str(error)) from None

    def _line(self, place: Place) -> int | None:
        """The parser keeps no positions, so find the text whose change renames the key.

        Each try parses the whole file, so a large file gets few, and may go without a line.
        """
        if len(place[-1]) > _LONGEST_MESSAGE:
            return None
        as_key = rf"(?<![\w-]){re.escape(place[-1])}(?=[\"']?[ \t]*[=.\]])"
        for match in islice(re.finditer(as_key, self.text), MOST_BYTES // len(self.text)):
            start = match.start()
            with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
                renamed = tomllib.loads(f"{self.text[:start]}_-_{self.text[start:]}")
                if f"_-_{place[-1]}" in reduce(getitem, place[:-1], renamed):
                    return self.text.count("\n", 0, start) + 1
        return None


def _nests_too_deep(text: str) -> bool:
    """The parser recurses on brackets, and takes quadratic time over a dotted key."""
    bare = _TEXT_OR_COMMENT.sub("_", text)
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", bare))
    return max(depths, default=0) > MOST_DEPTH or bool(_LONG_DOTTED_KEY.search(bare))


def _one_line(message: str) -> str:
    """A long one quotes a long value in its middle, between the place and the fix."""
    line, half = " ".join(message.splitlines()), _LONGEST_MESSAGE // 2
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:half]} ... {line[-half:]}"
