"""Experiment files."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mnljax as mj
from mnljax.experiments import instances
from tests.oracles.problem import random_problem

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
CLEAN = """\
seeds = 10
episodes = 2000

[env]
name = "random_mnl"
instances = 2
states = [10, 5]
dim = 2

[agents.online]
name = "ucrl_mnl_ol"
radius = [0.1, 1]    # an axis

[agents.psrl]
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "e.toml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return mj.load_experiment(path)

    return load


def meaning(experiment):
    envs = list(map(instances.digest, experiment.envs))
    labels = experiment.instance_coordinates["environment"]
    return envs, labels, experiment.agents, experiment.seeds.tolist(), experiment.episodes


def test_axes_multiply_and_match_the_same_grid_in_python(load):
    experiment = load(CLEAN)
    online = mj.grid("online", mj.agents.ucrl_mnl_ol, radius=[0.1, 1])
    assert experiment.agents == online | {"psrl": mj.agents.psrl()}
    assert list(experiment.agents) == ["online (radius=0.1)", "online (radius=1)", "psrl"]
    assert [env.model.states for env in experiment.envs] == [10, 5, 10, 5]
    assert len(set(meaning(experiment)[0])) == 4
    assert (
        meaning(load(CLEAN.replace("instances = 2", "instances = 3")))[0][:4]
        == meaning(experiment)[0]
    )


SPELLINGS = [
    ("seeds = 10", "seeds = 1e1"),
    ("episodes = 2000", "episodes=2_000 # K"),
    ("[10, 5]", "[\n  1e1,\n  5.0,\n]"),
    ("[0.1, 1]", "{ each = [1e-1, 1.0] }"),
    ('"ucrl_mnl_ol"', "'UCRL-MNL-OL'"),
    ('"random_mnl"', '" Random MNL"'),
    ("dim = 2", "dim = 2\nbound = 'auto'"),
    ("\n", "\r\n"),
    ("seeds", "\ufeffseeds"),
]


@given(st.sets(st.integers(0, len(SPELLINGS) - 1), min_size=1))
def test_a_file_as_people_save_it_means_the_same(load, chosen):
    text = CLEAN
    for index in sorted(chosen):
        text = text.replace(*SPELLINGS[index])
    assert meaning(load(text)) == meaning(load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "line 1, seed: unknown key 'seed'; did you mean 'seeds'?"),
        (
            "radius",
            "raduis",
            "line 12, agents.online.raduis: unknown key 'raduis'; did you mean 'radius'?",
        ),
        ("states", "state", "line 7, env.state: unknown key 'state'; did you mean 'states'?"),
        (
            "ucrl_mnl_ol",
            "ucrl_mln_ol",
            "line 11, agents.online.name: unknown agent 'ucrl_mln_ol'; did you mean 'ucrl_mnl_ol'?",
        ),
        ("psrl", "psrll", "line 14, agents.psrll: unknown agent 'psrll'; did you mean 'psrl'?"),
        (
            "random_mnl",
            "zzz",
            "line 5, env.name: unknown environment 'zzz'; the choices are abrupt_switch,",
        ),
        (
            "[agents.online]",
            "[agent.online]",
            "line 10, agent: unknown key 'agent'; did you mean 'agents'?",
        ),
        ("dim = 2", "digits = 2", "line 8, env.digits: digits belongs at the top of the file"),
        ("dim = 2", "shared = 'false'", "line 8, env.shared: shared is 'false'"),
        ("seeds = 10", "seeds = [1, [2]]", "line 1, seeds: seeds must hold real numbers"),
        ("instances = 2", "instances = [1, 2]", "line 6, env.instances: instances is [1, 2]"),
        ("dim = 2", "dim = 2.5", "line 8, env.dim: dim is 2.5; pass a whole number"),
        (
            "dim = 2",
            "dim = 2,5",
            "(at line 8, column 8): 'dim = 2,5'",
        ),
        ("[0.1, 1]", "[0.1, -1]", "line 12, agents.online.radius: radius is -1.0"),
        (
            "[0.1, 1]",
            "[1, 1.0]",
            "radius is [1, 1.0]; list at least one value, and each once",
        ),
        ("[0.1, 1]", '"0.1"', "line 12, agents.online.radius: radius must hold real numbers"),
        ("2000", '"2000"', "line 2, episodes: episodes is '2000'"),
        ("episodes = 2000", "", "episodes is missing"),
        (
            "seeds = 10",
            "seeds = 10\ndiagnostics = ['coverd']",
            "line 2, diagnostics: diagnostics is 'coverd' (did you mean 'covered'?)",
        ),
        ('name = "random_mnl"', "", "line 4, env: name is missing"),
        ('"random_mnl"', '["a", "b"]', "line 5, env.name: name is ['a', 'b']; give one name"),
        ("[agents.psrl]", "[agents]\npsrl = 1", "line 15, agents.psrl: expected a table"),
        (
            "[agents.psrl]",
            "[agents.x]\nname = 'nowhere:agent'",
            "line 15, agents.x.name: cannot import 'nowhere:agent'",
        ),
        ("dim = 2", "file = 'absent.npz'", "line 8, env.file: cannot read"),
        ("[0.1, 1]", "true", "line 12, agents.online.radius: radius is a boolean; pass a number"),
        ("[0.1, 1]", "[0.1, true]", "line 12, agents.online.radius: radius is a boolean"),
        ("seeds = 10", "seeds = [true, 2]", "line 1, seeds: seeds has a boolean"),
        ("seeds = 10", 'seeds = 10\ntitle = "\\u0000"', "line 2, title: title '\\x00' has"),
        ("[agents.psrl]", '[agents."\\u0000"]\nname = "psrl"', "a results file cannot hold"),
        ("[10, 5]", "1e12", "would need about"),
        (
            "instances = 2",
            "instances = 1e12",
            "line 6, env.instances: instances is 1000000000000.0",
        ),
    ],
)
def test_mistakes_get_their_place_and_a_fix(load, old, new, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load(CLEAN.replace(old, new))


def test_other_encodings_and_huge_files_are_refused(load):
    with pytest.raises(ValueError, match="not UTF-8 text"):
        load(CLEAN.encode("utf-16"))
    with pytest.raises(ValueError, match="over 1 MB"):
        load(CLEAN + "#" * 2**20)


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    arguments, folder = random_problem(extras=True).arguments, tmp_path / "paper"
    (folder / "code").mkdir(parents=True)
    np.savez(folder / "own.npz", **arguments)
    (folder / "code" / "own_agents.py").write_text(
        "import mnljax as mj\ndef timid(scale, weights=()):\n"
        "    return mj.agents.ucbvi(radius=scale * sum(weights))"
    )
    (folder / "e.toml").write_text(
        "seeds = [3, 5]\nepisodes = 2\nprecision = 'float64'\n[env]\nfile = 'own.npz'\n"
        "[agents.own]\nname = 'code/own_agents.py:timid'\n"
        "scale = [1, 2]\nweights = { value = [0.25, 0.25] }"
    )
    monkeypatch.chdir(tmp_path)
    results = mj.run_experiment(mj.load_experiment("paper/e.toml"))
    assert results["radius"].values.ravel().tolist() == [0.5, 1]
    assert results["agent_scale"].values.tolist() == [1, 2]
    assert results["regret"].dtype == np.float64
    with jax.enable_x64():
        assert results["optimal_value"] == mj.optimal_value(mj.envs.from_arrays(**arguments))


def test_an_array_file_that_needs_pickle_is_not_loaded(tmp_path):
    np.savez(tmp_path / "own.npz", features=np.array([{}], object))
    (tmp_path / "e.toml").write_text("seeds = 1\nepisodes = 1\nenv.file = 'own.npz'\n[agents.psrl]")
    with pytest.raises(ValueError, match=r"line 3, env\.file: cannot read"):
        mj.load_experiment(tmp_path / "e.toml")


@pytest.mark.usually
def test_a_suite_is_several_problems_and_one_shape_is_one_program(load, compilations):
    suite = load("seeds = 1\nepisodes = 1\n[envs.suite]\n[agents.uniform]")
    assert suite.instance_coordinates["environment"][1][:2] == ["random", "blind river"]
    text = CLEAN.replace("states = [10, 5]", "states = 7\nnorm = [1, 2]").replace("2000", "3")
    mj.run_experiment(load(text.replace("[agents.psrl]", "").replace("ucrl_mnl_ol", "ucbvi")))
    assert sum("advance" in event["fun_name"] for event in compilations) == 1


@pytest.mark.usually("custom")
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_run(path):
    results = mj.run_experiment(mj.load_experiment(path, seeds=2, episodes=8))
    assert not results["failed"].any()
    assert results.attrs["experiment"] == path.read_text(encoding="utf-8")


def test_files_of_one_name_stay_apart_and_a_generators_own_parameter_comes_first(tmp_path):
    for folder, agent in ("v1", "uniform"), ("v2", "psrl"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "select.py").write_text(
            f"import mnljax as mj\nmake = mj.agents.{agent}\n"
            "def river(prior):\n    return mj.envs.riverswim(prior)"
        )
    (tmp_path / "e.toml").write_text(
        "seeds = 1\nepisodes = 1\nenv = { name = 'v1/select.py:river', prior = 3 }\n"
        "agents.a.name = 'v1/select.py:make'\nagents.b.name = 'v2/select.py:make'"
    )
    experiment = mj.load_experiment(tmp_path / "e.toml")
    assert experiment.agents == {"a": mj.agents.uniform(), "b": mj.agents.psrl()}
    assert experiment.envs[0].model.states == 3


def test_each_array_file_finds_its_own_importer(tmp_path):
    halves = np.full((2, 1, 2), 0.5)
    np.savez(tmp_path / "a.npz", transitions=halves, rewards=[[0], [1]])
    np.savez(tmp_path / "b.npz", transitions=[halves], parents=[[0]], rewards=[[0], [1]])
    (tmp_path / "e.toml").write_text(
        "seeds = 1\nepisodes = 1\nenv = { file = ['a.npz', 'b.npz'], horizon = 2 }\n[agents.psrl]"
    )
    kinds = [env.model.kind for env in mj.load_experiment(tmp_path / "e.toml").envs]
    assert kinds == ["finite", "factored"]


NESTED = """\
seeds = 2
episodes = 6

[envs.switch]
name = "switching"
at = [3]
envs = [
    { name = "unknown_rewards", env = { name = "lock", states = 3, horizon = 4 } },
    { name = "unknown_rewards", env = { name = "lock", states = 3, horizon = 4 } },
]

[envs.noisy]
name = "unknown_rewards"
env = "riverswim"
noise = [0.1, 0.5]
reward_range = [0, 2]

[agents.logit_ucb]
forgetting = ["auto", 0.9, 1]

[agents.restarting]
agent = "psrl"
every = 4
"""


def test_environments_within_others_and_forgetting(load):
    experiment = load(NESTED)
    switch, *noisy = experiment.envs
    assert switch.at.tolist() == [3]
    assert switch.model.changes == ("truth",)
    told = [x.model.unknown_rewards for x in noisy]
    assert [(float(x.noise), float(x.span)) for x in told] == [(np.float32(0.1), 2), (0.5, 2)]
    factories = [mj.agents.logit_ucb(forgetting=x) for x in ("auto", 0.9, 1)]
    assert list(experiment.agents.values()) == [
        *factories,
        mj.agents.restarting(mj.agents.psrl(), 4),
    ]
    for old, new, message in [
        ("at = [3]", "at = [3, 2]", "line 6.*2 entries for 2 environments"),
        ("states = 3, horizon = 4 } },\n]", "states = 4, horizon = 4 } },\n]", "states = 4"),
        ("states = 3,", "sates = 3,", "did you mean 'states'"),
        ('env = "riverswim"', "env = 3", "give a name, or a table"),
        ('env = "riverswim"', "", "env is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(NESTED.replace(old, new))


def test_a_file_wraps_an_environment_in_one_with_no_resets():
    experiment = mj.load_experiment(Path(__file__).parents[2] / "examples" / "continuing.toml")
    assert [x.model.criterion.discount for x in experiment.envs] == pytest.approx([1, 0.99])
