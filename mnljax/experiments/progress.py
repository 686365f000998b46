"""What a sweep is doing and how long it will take: a bar on a terminal, or else plain lines."""

import threading
import time
from collections import Counter
from collections.abc import Hashable
from datetime import timedelta
from typing import Any, Self

LINE_SECONDS = 30.0  # between plain lines at first
_SLOWING = 20  # later they are this many times closer than the sweep is old


class Progress:
    """Threads report to it, and the caller's thread shows it. Work is counted in episodes."""

    def __init__(self, threads: int, shown: bool) -> None:
        self._threads, self._shown, self._lock = threads, shown, threading.Lock()
        self._expected, self._played = Counter[Hashable](), Counter[Hashable]()
        self._seconds: dict[Hashable, float] = {}  # that each program has played for
        self._doing: dict[int, tuple[str, str]] = {}
        self._since: dict[int, float] = {}
        self._began = self._printed = time.monotonic()
        self._bar: Any = None

    def expect(self, program: Hashable, episodes: int) -> None:
        with self._lock:
            self._expected += Counter({program: episodes})
            if program not in self._expected:  # it has been given up
                del self._played[program]

    def doing(self, verb: str, agents: str) -> None:
        with self._lock:
            self._doing[threading.get_ident()] = verb, agents
            self._since[threading.get_ident()] = time.monotonic()

    def played(self, program: Hashable, episodes: int) -> None:
        thread, now = threading.get_ident(), time.monotonic()
        with self._lock:
            self._played[program] += episodes
            self._seconds[program] = self._seconds.get(program, 0) + now - self._since[thread]
            self._since[thread] = now

    def rest(self) -> None:
        with self._lock:
            self._doing.pop(threading.get_ident(), None)

    def __enter__(self) -> Self:
        from rich.console import Console
        from rich.progress import BarColumn, TextColumn
        from rich.progress import Progress as Bar

        self._console = Console(stderr=True)
        if self._shown and (self._console.is_terminal or self._console.is_jupyter):
            columns = BarColumn(20), TextColumn("{task.description}", markup=False)
            self._bar = Bar(*columns, console=self._console, transient=True, auto_refresh=False)
            self._bar.add_task("", total=1)
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self) -> None:
        now = time.monotonic()
        pause = max(LINE_SECONDS, (now - self._began) / _SLOWING)
        if self._bar:
            share, text = self.status()
            self._bar.update(0, completed=share, description=text, refresh=True)
        elif self._shown and now >= self._printed + pause:
            self._printed = now
            print(self.status()[1], file=self._console.file, flush=True)

    def status(self) -> tuple[float, str]:
        """The share of the episodes that are played, and a line of text."""
        with self._lock:
            share, left = self._played.total() / max(self._expected.total(), 1), self._time_left()
            doing = sorted(set(self._doing.values()))
        verbs = dict.fromkeys(verb for verb, _ in doing)
        parts = (f"{verb} {', '.join(x for own, x in doing if own == verb)}" for verb in verbs)
        return share, f"{int(100 * share)}%{left}: {'; '.join(parts) or 'saving'}"

    def _time_left(self) -> str:
        """Agents differ a thousandfold in speed, so one that has not begun is not guessed at."""
        if not self._played:
            return ""
        seconds = sum(
            (self._expected[program] / played - 1) * self._seconds[program]
            for program, played in self._played.items()
        )
        working = len(self._doing) or self._threads
        hedge = "about" if len(self._played) == len(self._expected) else "at least"
        return f", {hedge} {timedelta(seconds=round(seconds / working))} left"
