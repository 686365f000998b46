"""A tile that is ready to play: its runs, its programs, and any saved work that it goes on from."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mnljax.experiments.layout import Tile
from mnljax.experiments.programs import TilePrograms
from mnljax.experiments.reuse import Judge, Source


class Job(NamedTuple):
    tile: Tile
    programs: TilePrograms
    source: Source | None = None

    @classmethod
    def of(cls, judge: Judge, tile: Tile, source: Source | None = None) -> Job:
        place = judge.request.place(tile.agents[0], tile.instances[0], tile.form)
        return cls(tile, judge.trace(place), source)

    def episodes_left(self, episodes: int) -> int:
        return self.tile.size * (episodes - (self.source.saved.done if self.source else 0))

    def narrowed(self, judge: Judge, parts: int) -> Iterator[Job]:
        """The same runs, in tiles of that share of the width."""
        form = self.tile.form._replace(width=math.ceil(self.tile.form.width / parts))
        for start in range(0, self.tile.size, form.width):
            own = slice(start, start + form.width)
            tile = self.tile.only(own)._replace(form=form)
            yield Job.of(judge, tile, self.source and self.source.only(own))
