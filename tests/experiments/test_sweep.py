import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.core import jaxpr_as_fun
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax import tiling
from mnljax.backend import devices
from mnljax.backend.target import gpu_form
from mnljax.experiments import layout, recording, schedule, tiles
from mnljax.experiments.catalogue import AGENTS
from mnljax.experiments.jobs import Job
from mnljax.experiments.programs import Programs
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
AGENT = mj.agents.ucrl_mnl_ol(radius=0.2)
GPU = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 60 * 2**30})


def instance(seed=0, **shape):
    return mj.envs.from_arrays(**random_problem(seed, **shape).arguments)


class Cycler(mj.agents.Agent):
    """A user's agent, written for one run: it plays each action in turn, until `breaks_at`."""

    breaks_at: float = np.inf

    def init(self, model):
        return 0

    def plan(self, key, model, state):
        shape = model.horizon, model.states, model.actions
        policy = jnp.broadcast_to(jax.nn.one_hot(state % model.actions, model.actions), shape)
        return mj.Plan(policy, jnp.where(state == self.breaks_at, jnp.nan, policy))

    def update(self, model, state, trajectory):
        return state + 1


def assert_matches_run(results, envs, agent):
    for position, seed in np.ndindex(len(envs), min(results.sizes["seed"], 2)):
        alone = mj.run(mj.run_key(KEY, position, seed), envs[position], agent, 12).regret
        assert_allclose(results["regret"][0, position, seed], alone, atol=1e-5)


@pytest.mark.usually("everything by stage")
@pytest.mark.parametrize("shape", list(SHAPES)[2:])
def test_tiles_of_mixed_instances_match_single_runs(shape):
    envs = [instance(0, **SHAPES[shape]), instance(1, **SHAPES[shape])]
    assert_matches_run(mj.sweep(envs, AGENT, 2, 12, batch_size=4), envs, AGENT)


@pytest.mark.usually
def test_instances_may_differ_in_shape():
    envs = [instance(), mj.envs.riverswim(3, 5), instance(1)]
    results = mj.sweep(dict(zip("abc", envs, strict=True)), AGENT, 17, 12)
    assert results.instance.values.tolist() == ["a", "b", "c"]
    assert_matches_run(results, envs, AGENT)
    assert results["horizon"].values.tolist() == [4, 5, 4]


def test_an_agent_written_for_one_run_is_swept():
    envs = [instance(), instance(1)]
    assert_matches_run(mj.sweep(envs, Cycler(), 2, 12, batch_size=4), envs, Cycler())


def test_results_are_labelled_and_record_their_constants():
    env = instance()
    results = mj.sweep(env, {"online": AGENT, "uniform": mj.agents.uniform()}, [5, 2], 1e1)
    assert results["cumulative_regret"].dims == ("agent", "instance", "seed", "episode")
    assert results.agent.values.tolist() == ["online", "uniform"]
    assert results.seed.values.tolist() == [5, 2]
    assert results.episode.values.tolist() == list(range(1, 11))
    gap = mj.optimal_value(env) - mj.policy_value(env, np.full((4, 4, 3), 1 / 3))
    assert_allclose(results["cumulative_regret"].sel(agent="uniform", episode=10), 10 * gap, 1e-5)
    assert_allclose(results["radius"][:, 0], [0.2, np.nan])
    assert_allclose(results["bound"], 3)


def test_more_seeds_agents_and_episodes_leave_runs_as_they_were():
    env = instance()
    few = mj.sweep(env, {"online": AGENT}, 3, 30)["regret"]
    many = mj.sweep(env, {"other": mj.agents.uniform(), "online": AGENT}, 70, 600)["regret"]
    assert_allclose(many.sel(few.coords), few, atol=1e-6)
    assert len(np.unique(many.sel(agent="online").sum("episode"))) > 60


class Steady(Cycler):
    """It plays as `Cycler` does, but draws numbers of its own, and records where it was."""

    def init(self, model):
        return 0, 0

    def plan(self, key, model, state):
        plan = super().plan(key, model, state[0])
        return plan.replace(q=jax.random.normal(key, plan.q.shape))

    def update(self, model, state, trajectory):
        return state[0] + 1, trajectory.states @ 4 ** jnp.arange(model.horizon + 1)

    def diagnose(self, key, model, state, truth):
        return {"path": state[1]}


class Late(Steady):
    """Another agent: it plays other actions for its first ten episodes."""

    def plan(self, key, model, state):
        return Cycler.plan(self, key, model, state[0] + (state[0] < 10))


def test_different_agents_face_the_same_randomness_and_the_key_changes_it():
    def paths(**options):
        agents = {"steady": Steady(), "late": Late()}
        return mj.sweep(instance(), agents, 8, 40, diagnostics="path", **options)["path"].values

    (steady, late), (other, _) = paths(), paths(key=jax.random.key(1))
    assert_array_equal(steady[..., 11:], late[..., 11:])
    assert (steady[..., 1:11] != late[..., 1:11]).mean() > 0.5
    assert (steady[:, :4] != steady[:, 4:]).mean() > 0.5
    assert (steady != other).mean() > 0.5


def test_new_hyper_parameters_and_lengths_compile_nothing(compilations):
    env = instance(S=3)
    mj.sweep(env, mj.agents.ucrl_mnl_ol(), 32, 5, batch_size=16)
    assert sum("advance" in event["fun_name"] for event in compilations) == 1
    compilations.clear()
    agents = {str(r): mj.agents.ucrl_mnl_ol(radius=r) for r in (1, 1.0, 0.3)}
    mj.sweep(env, agents, 32, 700, batch_size=16)
    assert not compilations


def test_settings_that_share_a_tile_play_as_they_do_alone():
    envs, size = [instance(), instance(1)], {"seeds": 3, "episodes": 30, "batch_size": 16}
    agents = mj.grid("online", mj.agents.ucrl_mnl_ol, radius=[None, 2], regularization=[None, 3])
    together = mj.sweep(envs, agents, **size)
    assert len(np.unique(together["cumulative_regret"][..., -1])) > 12
    for label, agent in agents.items():
        alone = mj.sweep(envs, agent, **size)
        for name in "regret", "radius":
            assert_array_equal(together[name].sel(agent=label), alone[name][0])


class Keyed(Cycler):
    start: jax.Array = None

    def init(self, model):
        return jax.random.randint(self.start, (), 0, 1000)


def test_a_key_may_be_a_setting():
    agents = {str(n): Keyed(start=jax.random.key(n)) for n in range(4)}
    results = mj.sweep(instance(), agents, 1, 12, batch_size=4)
    for row, agent in enumerate(agents.values()):
        assert_matches_run(results.isel(agent=[row]), [instance()], agent)


def test_float64_reaches_the_worker_threads(float64):
    env = instance()
    results = mj.sweep(env, AGENT, 2, 12)
    alone = mj.run(mj.run_key(KEY, 0, 1), env, AGENT, 12).regret
    assert results.attrs["precision"] == "float64"
    assert_allclose(results["regret"][0, 0, 1], alone, atol=1e-13, rtol=0)


def test_a_non_finite_run_is_reported_and_cannot_be_averaged_away():
    agents = {"good": Cycler(), "bad": Cycler(breaks_at=3.0)}
    with pytest.warns(RuntimeWarning, match="2 of 2 runs of 'bad' turned non-finite"):
        results = mj.sweep(instance(), agents, 2, 8)
    assert results["failed"].sum(["instance", "seed"]).values.tolist() == [0, 2]
    mean = results["regret"].sel(agent="bad").mean(["instance", "seed"])
    assert np.isinf(mean).values.tolist() == [False] * 3 + [True] * 5
    assert "bad: 2 of 2 runs turned non-finite" in mj.analysis.summary_text(results)


def test_a_broken_estimate_is_not_hidden_by_clipping():
    env = instance()
    state = AGENT.init(env.model)
    broken = state.replace(iterate=jax.tree.map(lambda leaf: -leaf, state.iterate))
    assert np.isnan(mj.run(KEY, env, AGENT, 1, state=broken).regret).all()


def plan(envs, agents, seeds, threads, *shard):
    experiment, shard = mj.Experiment(envs, agents, seeds, 1), layout.Shard(*shard)
    return list(layout.tiles(experiment, shard.owns(experiment), threads, shard.of))


def radii(count):
    return mj.grid("online", mj.agents.ucrl_mnl_ol, radius=list(range(1, count + 1)))


@pytest.mark.parametrize("device", [jax.devices("cpu")[0], GPU])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 1, 77), (2, 3, 40), (1, 100, 1), (1, 9, 5), (20, 1, 3), (3, 30, 1)]
)
@pytest.mark.parametrize("shards", [1, 3])
def test_every_run_is_in_exactly_one_tile(device, sizes, shards):
    asked = [instance()] * sizes[1], radii(sizes[0]), sizes[2], devices.workers([device])
    found = [tile for n in range(shards) for tile in plan(*asked, n, shards)]
    runs = [run for tile in found for run in zip(*tile.runs, strict=True)]
    assert sorted(runs) == list(np.ndindex(sizes))
    assert all((tile.lanes(tile.instances) == tile.sources).all() for tile in found)
    assert all(tile.form.varying or len(set(tile.agents)) == 1 for tile in found)
    assert len({tile.form for tile in found}) == 1


@pytest.mark.parametrize(("settings", "seeds"), [(1, 8), (1, 17), (1, 40), (1, 1000), (16, 1)])
def test_runs_share_one_copy_of_their_instance(settings, seeds):
    found = plan([instance()] * 50, radii(settings), seeds, devices.workers(jax.devices("cpu")))
    assert all(len(tile.sources) == 1 for tile in found)


@pytest.mark.parametrize("threads", [jax.devices("cpu")[:1] * 2, [GPU]])
def test_a_grid_fills_tiles_as_seeds_do(threads):
    grid, seeds = plan(instance(), radii(64), 4, threads), plan(instance(), AGENT, 256, threads)
    assert [(x.size, x.form.width) for x in grid] == [(x.size, x.form.width) for x in seeds]
    assert len(grid[0].form.varying) == 1


def test_a_gpu_takes_far_wider_tiles():
    for cards in (1, 4):
        assert len(plan(mj.envs.random_mnl(KEY), AGENT, 100_000, [GPU] * cards)) == cards


@pytest.mark.usually("40-ucrl_mnl_ol")
@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("dim", [3, 40])
def test_the_sweep_lowers_for_cuda_at_full_precision(name, dim):
    env = mj.envs.random_mnl(KEY, states=3, actions=2, outcomes=3, dim=dim, horizon=2)
    experiment = mj.Experiment(env, AGENTS[name](), 1, 1)
    # As in a grid, each run has its own value of some settings: every other one.
    form = layout.Form.of(
        4096, True, range(dim % 2, len(jax.tree.leaves(experiment.settings)), 2), True
    )
    jaxpr = Programs(experiment, fresh=False).of_tile(0, 0, form).advance.jaxpr
    traced = jax.jit(jaxpr_as_fun(jaxpr)).trace(*jaxpr.in_avals)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products or (name, dim) != ("ucrl_mnl_ol", 40)
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "lapack" not in program


@pytest.mark.parametrize("name", ["ucrl_mnl", "exp_ucrl"])
def test_a_gpu_never_adds_floats_in_an_order_of_its_own(name):
    experiment = mj.Experiment(mj.envs.riverswim(3, 4), AGENTS[name](), 1, 1)

    def adds_by_scatter(gpu):
        form = layout.Form.of(64, True, (), gpu)
        jaxpr = Programs(experiment, fresh=False).of_tile(0, 0, form).advance.jaxpr
        return bool(re.search(r":f32\S* = scatter-add", str(jaxpr)))

    assert adds_by_scatter(gpu=False)
    assert not adds_by_scatter(gpu=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 0}, "seeds is 0; pass a whole number of at least 1"),
        ({"seeds": [1, 2, 1]}, "seeds[2] repeats 1"),
        ({"seeds": [-1]}, "seeds[0] is -1"),
        ({"seeds": []}, "seeds has shape (0,)"),
        ({"episodes": -5}, "episodes is -5"),
        ({"episodes": True}, "episodes is True"),
        ({"seeds": 4e9, "episodes": 1e9}, "4,000,000,000 runs would need about 7,872.00 GB"),
        ({"episodes": 1e10}, "pass at most 2,147,483,647"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"envs": []}, "envs is empty"),
        ({"envs": [3]}, "envs[0] is a int"),
        ({"agents": {}}, "agents must be a dict"),
        ({"agents": {"a\0": AGENT}}, "which a results file cannot hold"),
        ({"agents": {0.1: AGENT}}, "agents has the label 0.1"),
        ({"agents": {"g": mj.agents.greedy}}, "agents['g'] is <function"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"envs": instance(), "agents": AGENT, "seeds": 1, "episodes": 1} | change
    with pytest.raises(ValueError, match=re.escape(message)):
        mj.sweep(**arguments)


def test_a_batch_that_cannot_fit_is_refused_and_a_tight_one_takes_fewer_threads(monkeypatch):
    env = instance()
    need = tiling.tile_bytes(env.model, AGENT, 16)
    monkeypatch.setattr("mnljax.memory.available", lambda: need // 2)
    with pytest.raises(ValueError, match="one batch of runs and the results would need about"):
        mj.sweep(env, AGENT, 32, 2)
    monkeypatch.setattr("mnljax.memory.available", lambda: need * 3 // 2)
    experiment, threads = mj.Experiment(env, AGENT, 64, 2, batch_size=16), jax.devices("cpu") * 4
    todo = [Job(tile, None) for tile in layout.tiles(experiment, np.ones((1, 1, 64)), threads)]
    assert len(schedule.fitting_threads(experiment, todo, threads)) == 1


@pytest.mark.parametrize("cause", ["the compiler's account", "an error"])
def test_a_tile_that_does_not_fit_is_narrowed(cause, monkeypatch, tmp_path):
    size, play = {"seeds": 7, "episodes": 30, "digits": 1, "batch_size": 7}, tiles.chunks

    def failing(play_more, state, sums, width, ahead):
        for chunk in play(play_more, state, sums, width, ahead):
            yield chunk
            if width > 2:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    expected = mj.sweep(instance(), Cycler(), **size)
    if cause == "an error":
        monkeypatch.setattr(tiles, "chunks", failing)
    else:
        monkeypatch.setattr(schedule, "fitting_threads", lambda *given: given[2])
        monkeypatch.setattr(devices, "device_bytes", lambda device: 20_000)
    with gpu_form():
        found = mj.sweep(instance(), Cycler(), **size, out=tmp_path)
    assert 1 < found["batch_size"].max() < 7
    assert_allclose(found["regret"], expected["regret"], atol=1e-6)


def test_asking_the_compiler_for_its_account_compiles_nothing_twice(compilations):
    with gpu_form():
        mj.sweep(instance(), Cycler(), 5, 3, batch_size=5)
    assert sum("advance" in program["fun_name"] for program in compilations) == 1


def test_thinned_curves_are_exact_at_the_episodes_that_they_keep():
    options = {"seeds": 3, "episodes": 1234, "diagnostics": "optimistic"}
    full, thin = (mj.sweep(instance(), AGENT, digits=digits, **options) for digits in (None, 1))
    assert full.sizes["episode"] == 1234
    assert thin.episode[-4:].values.tolist() == [800, 900, 1000, 1234]
    assert_allclose(
        thin["cumulative_regret"], full["cumulative_regret"].sel(episode=thin.episode), rtol=1e-13
    )
    for name in ("regret", "optimistic"):
        assert_allclose(thin[name][..., -1], full[name][..., 1000:].mean("episode"), rtol=1e-5)


@given(st.integers(1, 3000), st.integers(1, 3), st.lists(st.integers(10, 700), min_size=1))
def test_sums_do_not_depend_on_the_chunks(episodes, digits, counts):
    values = np.random.default_rng(0).lognormal(0, 12, (episodes, 2)).astype(np.float32)
    ends = recording.recorded_episodes(episodes, digits)
    expected = [x.cumsum(0, float)[-1] for x in np.split(values, ends[:-1])]
    sums, lengths = recording.Sums(ends, 2), iter(counts * episodes)
    while sums.done < episodes:  # as if it were resumed after every second chunk
        thinned = recording.Thinning(sums, 2)
        for _ in range(2):
            if len(chunk := values[sums.done :][: min(next(lengths, 1), 512)]):
                record = np.pad(chunk, [(0, 512 - len(chunk)), (0, 0)])
                rows, reached = thinned({"regret": record}, len(chunk))
                sums.fill({"regret": np.asarray(rows["regret"])[: len(reached)]}, reached)
    assert_array_equal(sums.tables["regret"], expected)
    assert np.isin(ends[:-1], recording.recorded_episodes(7 * episodes, digits + 1)).all()


def test_large_sweeps_record_a_bounded_number_of_values():
    assert mj.Experiment(instance(), AGENT, 1024, 2000).digits == 4
    for seeds, episodes in [(100_000, 2000), (32, 10**6), (10_000, 10**7)]:
        assert mj.Experiment(instance(), AGENT, seeds, episodes).result_bytes < 410e6
