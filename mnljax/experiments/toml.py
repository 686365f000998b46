"""A TOML file whose errors know their line."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

Place = tuple[str, ...]
MOST_BYTES = 2**20


class LocatedError(ValueError):
    pass


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{path} is over 1 MB; put large arrays in an .npz file")
        try:
            self.text = path.read_text(encoding="utf-8-sig")
            self.root = tomllib.loads(self.text)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text; save it with that encoding") from None
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"line (\d+)", str(error))
            shown = f": {self.text.split(chr(10))[int(line[1]) - 1].strip()!r}" if line else ""
            raise ValueError(f"{path} is not valid TOML: {error}{shown}") from None

    def __getitem__(self, place: Place) -> Any:
        return reduce(getitem, place, self.root)

    def error(self, place: Place, message: str) -> LocatedError:
        line = self._line(place) if place else None
        where = [str(self.path), *([f"line {line}"] if line else []), ".".join(place)]
        return LocatedError(f"{', '.join(filter(None, where))}: {message}")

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
        """The parser keeps no positions, so find the text whose change renames the key."""
        for match in re.finditer(re.escape(place[-1]), self.text):
            start = match.start()
            with suppress(tomllib.TOMLDecodeError, KeyError):
                renamed = tomllib.loads(f"{self.text[:start]}_-_{self.text[start:]}")
                if f"_-_{place[-1]}" in reduce(getitem, place[:-1], renamed):
                    return self.text.count("\n", 0, start) + 1
        return None
