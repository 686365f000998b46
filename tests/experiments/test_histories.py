"""Whatever was done in a folder before, a sweep gives the results of a fresh one."""

import shutil
from random import Random

import pytest

import mnljax as mj
from tests.experiments.small import ENVS, Wanderer, assert_same, killed_after, tile_files

CODE = {"factor": 1.0}


class Edited(Wanderer):
    def scale(self):
        return self.heat * CODE["factor"]


def some(rng, choices):
    return rng.sample(choices, rng.randint(1, len(choices)))


def changed(rng, asked, others):
    """An edit, an extension, a removal or a new order, or none."""
    choices = {
        "factor": rng.choice([1.0, 2.0]),
        "heats": some(rng, [0.5, 1.0, 4.0]),
        "others": dict(some(rng, list(others.items()))),
        "envs": some(rng, ENVS) if rng.random() < 0.5 else ENVS[: rng.randint(1, 3)],
        "seeds": some(rng, range(6)),
        "episodes": rng.choice([4, 10, 15, 20, 33]),
        "digits": rng.choice([1, 2]),
    }
    return asked | {name: choices[name] for name in rng.sample(list(choices), rng.randint(0, 2))}


def run(out, factor, heats, others, shard=None, **rest):
    CODE["factor"] = factor
    agents = mj.grid("edited", Edited, heat=heats) | others
    return mj.run_experiment(mj.Experiment(agents=agents, batch_size=4, **rest), out, shard=shard)


def live_through(seed, steps, folder, others):
    rng, out = Random(seed), folder / "kept"
    asked = {"factor": 1.0, "heats": [1.0], "others": others, "envs": ENVS[:2]}
    asked |= {"seeds": [0, 1, 2], "episodes": 10, "digits": 2}
    for step in range(steps):
        before, pruned = tile_files(out), rng.random() < 0.15
        for _ in range(rng.choice([0, 0, 1, 2])):
            asked = changed(rng, asked, others)
            with killed_after(rng.randint(0, 25)):
                run(out, shard=rng.choice([None, (0, 2), (1, 3)]), **asked)
        asked = changed(rng, asked, others)
        found, fresh = run(out, **asked), run(folder / "fresh", **asked)
        shutil.rmtree(folder / "fresh")
        assert_same(found, fresh)
        assert_same(mj.load_results(out), fresh)
        assert set(before) <= set(tile_files(out)), step
        if pruned:
            mj.prune(out)


@pytest.mark.usually
@pytest.mark.parametrize("seed", range(3))
def test_any_history_gives_the_results_of_a_fresh_folder(tmp_path, seed):
    live_through(seed, 5, tmp_path, {"plain": Wanderer(), "twin": Wanderer(), "hot": Wanderer(9.0)})
