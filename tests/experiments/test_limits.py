"""Input that is too large, or that a results file could not hold, is refused at the start."""

import inspect
import io
import tomllib
import zipfile
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import mnljax as mj
from mnljax.experiments import catalogue, files, labels

TOP = "seeds = 1\nepisodes = 1\n"
RIVER, AGENT = "[env]\nname = 'riverswim'\n", "[agents.psrl]\n"


def axes(**sizes):
    return "".join(f"{name} = {list(range(2, size + 2))}\n" for name, size in sizes.items())


@pytest.fixture
def refusal(tmp_path):
    def refusal(text):
        (tmp_path / "e.toml").write_text(text)
        with pytest.raises(ValueError, match=r"e\.toml") as caught:
            mj.load_experiment(tmp_path / "e.toml")
        (line,) = str(caught.value).splitlines()
        assert len(line) < 1100
        return line

    return refusal


def test_a_huge_grid_is_refused_before_any_of_it_is_built():
    with pytest.raises(ValueError, match="grid over a, b has more than 100,000 combinations"):
        mj.grid("g", pytest.fail, a=list(range(1000)), b=list(range(1000)), c=1)


GRID = "name = 'ucrl_vtr'\n" + axes(radius=200, regularization=200)
OVERSIZED = {
    "agents": (RIVER + "[agents.ucrl_vtr]\n" + axes(radius=1000, delta=1000), "100,000 agents"),
    "tables": (RIVER + "".join(f"[agents.{x}]\n{GRID}" for x in "abc"), "agents.c: this table"),
    "environments": (AGENT + RIVER + axes(states=1000, horizon=1000), "100,000 instances"),
    "instances": (AGENT + RIVER + "instances = 1e6", "pass at most 100,000"),
    "both": (AGENT + RIVER + "instances = 1000\n" + axes(states=1000), "100,000 instances"),
    "pairings": (f"{RIVER}instances = 1000\n[agents.a]\n{GRID}", "10,000,000 pairings"),
    "arrays": ("x = " + "[" * 5000 + "]" * 5000, "over 20 deep"),
    "inline tables": ("x = " + "{a=" * 5000 + "1" + "}" * 5000, "over 20 deep"),
    "dotted key": ("a." * 400_000 + "a = 1", "over 20 deep"),
    "header": ("[" + "'a' . " * 5000 + "a]", "over 20 deep"),
    "open text": ('x = "' + '\\"' * 400_000 + "\n", "not valid TOML"),
    "digits": ("key = " + "9" * 5000, "not valid TOML"),
    "long value": (f"precision = '{'x' * 900_000}'\n{RIVER}{AGENT}", "pass one of 'float32'"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_an_oversized_file_is_refused_before_any_of_it_is_built(refusal, monkeypatch, case):
    monkeypatch.setattr(files, "_call", pytest.fail)
    text, message = OVERSIZED[case]
    assert message in refusal(TOP + text)


def test_brackets_and_dots_in_text_are_no_nesting(tmp_path):
    noise = "[{a.b" * 30 + ".a" * 30
    for quotes in "'", '"', "'''", '"""':
        title = f"title = {quotes}{noise}{quotes}  # it's {noise}\n"
        (tmp_path / "e.toml").write_text(TOP + title + RIVER + AGENT)
        assert mj.load_experiment(tmp_path / "e.toml").title == noise


@pytest.mark.parametrize(
    ("decoy", "place"), [("# x\n", "line 100003, x:"), ("# x =\n", "toml, x:")]
)
def test_the_search_for_a_line_parses_little(refusal, decoy, place):
    with mock.patch.object(tomllib, "loads", wraps=tomllib.loads) as parse:
        assert place in refusal(TOP + decoy * 100_000 + "x = 1")
    assert parse.call_count == 2


def header(shape, dtype):
    content = io.BytesIO()
    fields = {"shape": shape, "descr": np.dtype(dtype).str, "fortran_order": False}
    np.lib.format.write_array_header_1_0(content, fields)
    return content.getvalue()


@pytest.mark.parametrize(
    ("start", "declared", "message"),
    [
        (header((4 * 10**8,), float), 32 * 10**8, "they take 3.2 GB, and the limit is 2 GB"),
        (header((4 * 10**8,), bool), 4 * 10**8, "they take 3.2 GB, and the limit is 2 GB"),
        (header((4 * 10**8,), float), 2**15, "does not hold the (400000000,) array"),
        (header((2**11,), float), 2**14, "Bad CRC-32"),
        (header((2**13,), float), 2**16, "EOF"),
        (header((2**12,), float).replace(b")", b"("), 2**15, "cannot read"),
    ],
    ids=["large", "large as floats", "array lies", "holds more", "holds less", "damaged"],
)
def test_an_array_file_is_measured_before_it_is_unpacked(
    refusal, tmp_path, start, declared, message
):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("features.npy", start + bytes(2**15))
        archive.infolist()[0].file_size = len(start) + declared
    assert message in refusal(f"{TOP}env.file = 'a.npz'\n{AGENT}")


@pytest.mark.parametrize("size", [10**12, 10**18, 1e300, 10**400])
def test_no_size_of_a_generator_reaches_an_allocation(size):
    for factory in catalogue.ENVS.values():
        parameters = inspect.signature(factory).parameters
        key = {"key": jax.random.key(0)} if "key" in parameters else {}
        for name, one in parameters.items():
            if type(one.default) is int and name != "initial_state":
                with pytest.raises(ValueError, match=r"would need|at most|from 0 to"):
                    factory(**key, **{name: size})


def test_sizes_that_are_too_large_only_together_are_refused():
    with pytest.raises(ValueError, match="use a shorter horizon"):
        mj.envs.from_arrays(
            np.ones((10**6, 1, 1, 1)), np.zeros((10**6, 1, 1)), np.ones((10**6, 1)), [0], 10**6
        )
    with pytest.raises(ValueError, match="shorter horizon"):
        mj.envs.needle(jax.random.key(0), horizon=10**6)


@pytest.mark.parametrize("name", ["a/b", "a\\b", "a\0", "", "a b", "\ud800", "a" * 300], ids=ascii)
def test_an_option_that_cannot_name_a_variable_is_refused(name):
    with pytest.raises(ValueError, match="cannot be a name in a results file"):
        mj.grid("g", pytest.fail, **{name: [1, 2]})


@pytest.mark.parametrize("text", ["a\0b", "\ud800"], ids=ascii)
def test_text_that_cannot_be_stored_is_refused(text):
    for label, values in (text, [1]), ("g", [text]):
        with pytest.raises(ValueError, match="a results file cannot hold"):
            mj.grid(label, pytest.fail, option=values)
    with pytest.raises(ValueError, match="a results file cannot hold"):
        labels.coordinates([text], "agent", "algorithm", "agent_")


def test_two_settings_never_share_a_label():
    with pytest.raises(ValueError, match="have one label"):
        mj.grid("g", pytest.fail, a=["1", "1, b=2"], b=["3", "2, b=3"])


def test_any_other_name_or_value_is_stored(tmp_path):
    options = {"β.x": ["a/b", ""], "agent": [(1, (2, 3))], "-1": [10**30, np.float32(2)]}
    names = [*mj.grid("a/b", dict, **options), ""]
    found = labels.coordinates(names, "agent", "algorithm", "agent_")
    written = xr.Dataset(coords={"agent": list(map(str, names)), **found})
    written.to_netcdf(tmp_path / "r.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "r.nc"), written)
