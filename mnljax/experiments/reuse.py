"""Which saved runs are runs of a request, and why the others are not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mnljax import storage
from mnljax.backend import identity
from mnljax.experiments import instances
from mnljax.experiments.checkpoints import Checkpoints, Saved
from mnljax.experiments.instances import Likeness
from mnljax.experiments.layout import Tile
from mnljax.experiments.programs import Programs, TilePrograms
from mnljax.experiments.recording import Sums
from mnljax.experiments.request import Place, Request


class Source(NamedTuple):
    """Some runs of a request, and where a file has them."""

    tile: Tile
    saved: Saved
    lanes: np.ndarray  # [runs], their places in that file

    def only(self, chosen: np.ndarray | slice) -> Source:
        return Source(self.tile.only(chosen), self.saved, self.lanes[chosen])


class Judge:
    """Writes into a request what only the present code and instances can tell."""

    def __init__(self, request: Request, programs: Programs) -> None:
        self.request, self.programs = request, programs

    def trace(self, place: Place) -> TilePrograms:
        traced = self.programs.of_tile(*place)
        if place not in self.request.programs:
            self.request.programs[place] = traced.digest
        return traced

    def accepts(self, position: int, digest: str, checkpoints: Checkpoints) -> bool:
        """Whether runs on the instance with this digest count for the one at this position."""
        if self.request.likeness(position, digest) is None:
            env = self.programs.experiment.envs[position]
            likeness = instances.likeness(env, checkpoints.instance(digest, env))
            self.request.compared[position, digest] = likeness
        return bool(self.request.likeness(position, digest))

    def examine(self, saved: Sequence[Saved], checkpoints: Checkpoints) -> None:
        for one, rows, position, digest, _ in _candidates(self.request, saved):
            for row in rows if self.accepts(position, digest, checkpoints) else ():
                self.trace(self.request.place(row, position, one.form))

    def agrees_with(self, other: Request, checkpoints: Checkpoints) -> bool:
        """Whether another process asks for the same runs, of the same code and instances."""
        return (
            self.request.has_the_runs_of(other)
            and all(self.accepts(*one, checkpoints) for one in enumerate(other.instances))
            and all(self.trace(place).digest == x for place, x in other.programs.items())
        )


def unexamined(request: Request, saved: Sequence[Saved]) -> Iterator[Saved]:
    """The files that may be of use, but that no process with this request has looked at."""
    for one, rows, position, digest, _ in _candidates(request, saved):
        places = {request.place(row, position, one.form) for row in rows}
        likeness = request.likeness(position, digest)
        if likeness is None or (likeness and not places <= request.programs.keys()):
            yield one


def sources(
    request: Request, saved: Sequence[Saved], checkpoints: Checkpoints, taken: np.ndarray
) -> Iterator[tuple[Source, Sums]]:
    """The longest whole record of each run that is not `taken`, which is then marked so."""
    matches = list(_matches(request, saved))
    matches.sort(key=lambda match: -min(match.saved.done, request.episodes))
    for match in matches:
        if len((source := match.only(~taken[match.tile.runs])).lanes):
            try:
                sums = source.saved.sums(request.ends, source.lanes)
            except storage.DamagedError as error:
                checkpoints.note_damage(source.saved.path, error)
                continue
            taken[source.tile.runs] = True
            yield source, sums


def replays(request: Request, saved: Sequence[Saved], missing: np.ndarray) -> dict[str, list[str]]:
    """The agents whose labels have saved runs that must be played again, by cause."""
    rows = {label: row for row, label in enumerate(request.labels)}
    causes: dict[int, tuple[int, str]] = {}
    for one in saved:
        if one.program.startswith(identity.UNKNOWABLE):  # it has a note of its own
            continue
        columns, inside = request.columns(one.seeds), one.positions < len(request.instances)
        for lane in np.flatnonzero((columns >= 0) & inside).tolist():
            row, position = rows.get(one.labels[lane]), one.positions[lane]
            if row is not None and missing[row, position, columns[lane]]:
                cause = _difference(request, one, lane, row)
                causes[row] = max(cause, causes.get(row, cause))
    found = defaultdict(list)
    for row, (_, text) in sorted(causes.items()):
        found[text].append(str(request.labels[row]))
    return found


def _difference(request: Request, saved: Saved, lane: int, row: int) -> tuple[int, str]:
    """How near the saved run comes, and what keeps it from serving."""
    position = saved.positions[lane]
    differences = {
        "the key has changed": saved.key != request.key,
        "an instance has changed or moved": not request.likeness(
            position, saved.instances[lane].decode()
        ),
        "its settings have changed": saved.settings[lane].decode() != request.settings[row],
        "the saved runs recorded other episodes": not _has_the_episodes(request, saved),
        "its code, the diagnostics or JAX have changed": saved.program
        != request.programs.get(request.place(row, position, saved.form)),
        "the saved runs cannot be resumed": True,
    }
    return next((rank, text) for rank, (text, differs) in enumerate(differences.items()) if differs)


def _has_the_episodes(request: Request, saved: Saved) -> bool:
    return bool(np.isin(request.ends[request.ends <= saved.done], saved.ends).all())


def _candidates(
    request: Request, saved: Sequence[Saved]
) -> Iterator[tuple[Saved, list[int], int, str, np.ndarray]]:
    """A file's lanes on one instance, with the agents that have their settings, by any label."""
    rows = defaultdict(list)
    for row, digest in enumerate(request.settings):
        rows[digest.encode()].append(row)
    for one in saved:
        if one.key != request.key or not _has_the_episodes(request, one):
            continue
        wanted = (request.columns(one.seeds) >= 0) & (one.positions < len(request.instances))
        groups = defaultdict(list)
        for lane in np.flatnonzero(wanted):
            groups[one.settings[lane], int(one.positions[lane]), one.instances[lane]].append(lane)
        for (setting, position, digest), lanes in groups.items():
            if setting in rows:
                yield one, rows[setting], position, digest.decode(), np.array(lanes)


def _matches(request: Request, saved: Sequence[Saved]) -> Iterator[Source]:
    parts: dict[Any, list[Any]] = defaultdict(list)
    files = {one.path: one for one in saved}
    for one, rows, position, digest, lanes in _candidates(request, saved):
        needed = Likeness.SAME_PROBLEM if one.done >= request.episodes else Likeness.SAME_AXES
        if (request.likeness(position, digest) or Likeness.NONE) < needed:
            continue
        places = ((row, request.place(row, position, one.form)) for row in rows)
        matching = [(row, at) for row, at in places if request.programs.get(at) == one.program]
        # Two labels may name one agent. Each then goes on in a tile of its own.
        for twin, (row, place) in enumerate(matching):
            parts[one.path, place, twin] += [(row, position, lane) for lane in lanes]
    for (path, *_), runs in parts.items():
        (agents, positions, lanes), one = np.array(runs).T, files[path]
        tile = Tile(agents, positions, request.columns(one.seeds[lanes]), one.form)
        yield Source(tile, one, lanes)
