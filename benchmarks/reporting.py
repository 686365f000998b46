"""What the benchmark scripts share: timing, and tables in the form that the docs use."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import jax

FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def best_seconds(jobs: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each warm job's fastest time. Jobs take turns, so that a noisy spell hits them all."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(one[name] for one in times) for name in jobs}


def print_setup() -> None:
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {os.cpu_count()} cores\n")


def cell(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def interval(mean: float, half_width: float) -> str:
    return cell(mean) + (f" ± {half_width:,.{int(half_width < 1)}f}" if half_width > 0.05 else "")


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Markdown, a row at a time as the rows are computed."""
    header = list(header)
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()
