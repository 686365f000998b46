"""Results come from the code as it is now, and an edit that computes the same costs nothing."""

import sys
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from flax import struct

import mnljax as mj
from mnljax.backend import identity
from mnljax.experiments.catalogue import AGENTS
from tests.experiments.small import ENVS, Wanderer, sweep

SIZE = {"envs": ENVS[0], "seeds": 4, "episodes": 5}

SOURCE = """
import jax, numpy as np
from tests.experiments.small import Wanderer

GLOBAL, TABLE = 1.0, np.ones(2000)

def helper():
    return 1.0

@jax.jit
def compiled(x):
    return x * GLOBAL * helper()

class Mine(Wanderer):
    attribute = 1.0

    def _private(self, default=1.0):
        return default

    def scale(self):
        table = jax.numpy.asarray(TABLE)[999]
        return compiled(self.heat) * self._private() * self.attribute * table
"""


def module(source=SOURCE):
    made = ModuleType("mine")
    exec(source, vars(made))
    return made


@pytest.fixture(scope="module")
def doubled():
    return sweep(agents=Wanderer(2.0), **SIZE | {"seeds": 8})


@pytest.mark.usually(every=3)
@pytest.mark.parametrize(
    "edit",
    [
        "GLOBAL = 2.0",
        "TABLE[999] = 2.0",
        "helper = lambda: 2.0",
        "Mine.attribute = 2.0",
        "Mine._private = lambda self: 2.0",
        "Mine._private.__defaults__ = (2.0,)",
    ],
)
def test_an_edit_in_a_running_process_is_played(tmp_path, played, caplog, doubled, edit):
    mine = module()
    agents = {"agent": mine.Mine(), "other": Wanderer(5.0)}
    sweep(tmp_path, agents=agents, **SIZE)
    exec(edit, vars(mine))
    played.clear()
    saved = sweep(tmp_path, agents=agents, **SIZE | {"seeds": 8})
    assert sum(played) == (8 + 4) * 5
    assert "Playing 'agent' again, since its code" in caplog.text
    for results in saved, sweep(agents=agents["agent"], **SIZE | {"seeds": 8}):
        for name in "regret", "heat":
            xr.testing.assert_identical(results[name].sel(agent=["agent"]), doubled[name])


def test_comments_and_names_cost_nothing(tmp_path, played, compilations):
    sweep(tmp_path, agents=module().Mine(), **SIZE)
    source = "# A comment\n\n" + SOURCE
    for name in "Mine", "GLOBAL", "helper", "compiled", "_private", "attribute", "default":
        source = source.replace(name, name + "2")
    played.clear()
    compilations.clear()
    sweep(tmp_path, agents={"renamed": module(source).Mine2()}, **SIZE)
    assert not played
    assert not compilations


def test_static_fields_that_are_equal_but_of_other_types_are_two_agents():
    class Typed(Wanderer):
        count: object = struct.field(pytree_node=False, default=1)

        @jax.jit
        def scale(self):
            return self.heat * len(str(self.count))

    results = sweep(agents={"int": Typed(count=1), "float": Typed(count=1.0)}, **SIZE)
    assert results["heat"].values.ravel().tolist() == [1, 3]
    assert (results["regret"][0] != results["regret"][1]).all()


def test_each_agent_calls_back_its_own_logger():
    class Logging(Wanderer):
        log: object = struct.field(pytree_node=False, default=None)

        def update(self, model, state, trajectory):
            jax.debug.callback(self.log, state["steps"])
            return super().update(model, state, trajectory)

    logs = [], []
    sweep(agents={str(n): Logging(log=x.append) for n, x in enumerate(logs)}, **SIZE)
    assert list(map(len, logs)) == [4 * 5] * 2


def test_a_run_does_not_depend_on_its_neighbours_with_another_generator():
    key = jax.random.key(0, impl="rbg")
    results = sweep(agents=Wanderer(), key=key, **SIZE)
    alone = mj.run(mj.run_key(key, 0, 3), ENVS[0], Wanderer(), 5).regret
    np.testing.assert_allclose(results["regret"][0, 0, 3], alone, rtol=1e-5)


def written_in_place(n):
    def write(reference):
        reference[...] *= n

    def function(x):
        reference = jax.new_ref(x)
        jax.jit(write)(reference)
        return reference[...]

    return function


def test_two_classes_of_one_name_get_their_own_results():
    def made(factor):
        class Made(Wanderer):
            def _factor(self):
                return factor

            def scale(self):
                return self._factor()

        return Made()

    redefined = {
        x: module(SOURCE.replace("GLOBAL, TABLE = 1.0", f"GLOBAL, TABLE = {x}")) for x in "12"
    }
    expected = sweep(agents=mj.grid("heat", Wanderer, heat=[1.0, 2.0]), **SIZE)["regret"].values
    assert (expected[0] != expected[1]).all()
    for agents in (
        {x: one.Mine() for x, one in redefined.items()},
        mj.grid("made", made, factor=[1, 2]),
    ):
        np.testing.assert_array_equal(sweep(agents=agents, **SIZE)["regret"], expected)


@pytest.mark.parametrize("method", ["regret", "dynamics"])
def test_an_edit_to_mnljax_is_played(tmp_path, monkeypatch, method):
    finite, size = sys.modules["mnljax.envs.finite"], SIZE | {"agents": mj.agents.uniform()}
    before, regret, solve = (
        sweep(tmp_path, **size),
        finite.FiniteDynamics.regret,
        finite.FiniteEnv.dynamics,
    )
    if method == "regret":
        monkeypatch.setattr(finite.FiniteDynamics, method, lambda *x: 2 * regret(*x))
    else:
        monkeypatch.setattr(
            finite.FiniteEnv, method, lambda x: solve(x).replace(gaps=2 * solve(x).gaps)
        )
    after = sweep(tmp_path, **size | {"seeds": 8})["regret"]
    np.testing.assert_allclose(after, 2 * float(before["regret"].mean()), rtol=1e-6)


def test_random_number_settings_are_part_of_a_run(tmp_path):
    size = SIZE | {"agents": Wanderer()}
    before = sweep(tmp_path, **size)
    with jax.threefry_partitionable(False):
        after = sweep(tmp_path, **size)
        alone = mj.run(mj.run_key(jax.random.key(0), 0, 3), ENVS[0], Wanderer(), 5).regret
    assert (after["regret"] != before["regret"]).all()
    np.testing.assert_allclose(after["regret"][0, 0, 3], alone, rtol=1e-5)


class Outsourcing(Wanderer):
    source: object = struct.field(pytree_node=False, default=None)

    def scale(self):
        return jax.pure_callback(self.source, jnp.float32(0), vmap_method="sequential")


def test_code_that_cannot_be_traced_is_never_reused(tmp_path, caplog, doubled):
    value = [1]
    agent = Outsourcing(source=lambda: np.float32(value[0]))
    sweep(tmp_path, agents=agent, **SIZE)
    value[0] = 2
    again = sweep(tmp_path, agents=agent, **SIZE | {"seeds": 8})
    xr.testing.assert_allclose(again[["regret", "heat"]], doubled[["regret", "heat"]])
    assert "again, since" not in caplog.text
    assert "'agent' calls code that JAX cannot trace" in caplog.text
    with pytest.raises(ValueError, match="use one process"):
        mj.run_experiment(mj.Experiment(agents=agent, **SIZE), tmp_path, shard=(0, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda x: x + 0.5 * n,
        lambda n: lambda x: x * (0.0, -0.0)[n - 1],
        lambda n: lambda x: (x - x**2, x**2 - x)[n - 1],
        lambda n: lambda x: x**n,
        written_in_place,
        lambda n: lambda x: x[0] + np.where(np.arange(5000) == 2500, n, 0),
        lambda n: lambda x: x.astype(("int8", "uint8")[n - 1]),
        lambda n: lambda x: jax.lax.scan(lambda c, y: (c + n * y, c), 0.0, x),
        lambda n: lambda x: jax.lax.cond(x[0] > 0, jnp.sin, (jnp.cos, jnp.tan)[n - 1], x),
        lambda n: lambda x: x.at[x.astype(int)].apply(lambda y: n * y),
        lambda n: lambda x: jax.checkpoint(lambda y: jax.nn.relu(y) * n)(x),
        lambda n: lambda x: jnp.linalg.solve(n * jnp.diag(x), x),
        lambda n: lambda x: jnp.dot(x, x, precision=("default", "highest")[n - 1]),
        lambda n: (
            lambda x: jax.random.uniform(jax.random.key(0, impl=("threefry2x32", "rbg")[n - 1]))
        ),
        lambda n: lambda x: (jax.debug.print("{}", x), x * n),
    ],
)
def test_programs_are_the_same_just_when_they_compute_the_same(make):
    traces = (jax.make_jaxpr(make(n))(np.ones(3, np.float32)) for n in (1, 1, 2))
    first, again, other = map(identity.of_program, traces)
    assert first == again != other


def test_only_agents_with_none_of_the_users_code_keep_their_traces():
    class Mine(mj.agents.Bonus):
        pass

    assert identity.is_built_in([*(make() for make in AGENTS.values()), *ENVS, mj.envs.sysadmin(3)])
    for agent in Wanderer(), mj.agents.ucrl_mnl_ol().replace(exploration=Mine()):
        assert not identity.is_built_in(agent)
