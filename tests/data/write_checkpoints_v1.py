"""How `checkpoints-v1.zip` was made. It needs the code of commit 097244c first on the path.

A sweep finishes, and a longer one with another seed is then interrupted in the same folder.
`checkpoints-v1-expected.npz` has every episode of the longer sweep, played in memory.
"""

import shutil
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import mnljax as mj
from mnljax.experiments import checkpoints, layout, tiles, workers


def main():
    assert checkpoints.FORMAT_VERSION == 1
    out, sizes = Path(__file__).with_name("checkpoints-v1"), {"actions": 2, "dim": 2, "horizon": 3}
    envs = [
        mj.envs.random_mnl(jax.random.key(i), states=states, outcomes=2, **sizes)
        for i, states in enumerate([3, 3, 4, 3])
    ]
    agents = {"ucbvi": mj.agents.ucbvi(radius=0.1), "certified": mj.agents.certified_ucb()}
    common = {"envs": envs, "agents": agents, "diagnostics": ["bonus"], "batch_size": 6}
    longer = common | {"seeds": [0, 1, 7], "episodes": 60}

    whole = mj.sweep(**longer)
    names = "regret", "cumulative_regret", "bonus", "certificate"
    expected = {name: whole[name].values for name in names}
    np.savez_compressed(out.with_name(f"{out.name}-expected.npz"), **expected)

    mj.sweep(**common, seeds=2, episodes=25, digits=1, out=out)
    chunks, started = tiles.chunks, count(1)

    def interrupted(*arguments):
        """The first agent finishes. The second's first tile stops at 37; its next stays at 25."""
        if next(started) < 7:
            yield from chunks(*arguments)
        else:
            yield from islice(chunks(*arguments), 12)
            raise KeyboardInterrupt

    with (
        mock.patch.object(layout, "workers", list),
        mock.patch.multiple(tiles, chunks=interrupted, CHUNK_SECONDS=0),
        mock.patch.object(workers, "CHECKPOINT_SECONDS", 0),
        suppress(KeyboardInterrupt),
    ):
        mj.sweep(**longer, digits=1, out=out)
    shutil.rmtree(out / checkpoints.FOLDER / "locks")
    shutil.make_archive(out, "zip", out)
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
