"""Real processes: signals, several devices and jax.distributed."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mnljax as mj
from mnljax.backend import devices
from tests.experiments.small import assert_same

EXPERIMENT = """
seeds = 12
episodes = {episodes}
batch_size = 4
[env]
name = "blind_river"
[agents.psrl]
"""
# Saves after every short chunk, so that a kill often lands inside a write.
EAGER = """
from mnljax.__main__ import main
from mnljax.experiments import tiles, workers
tiles.CHUNK_SECONDS, workers.CHECKPOINT_SECONDS = 0.002, 0
main()
"""


def experiment(folder, episodes):
    (folder / "e.toml").write_text(EXPERIMENT.format(episodes=episodes))
    return mj.run_experiment(mj.load_experiment(folder / "e.toml"))


def start(folder, *options, program=("-m", "mnljax"), **environment):
    command = [
        sys.executable,
        *program,
        "run",
        folder / "e.toml",
        "--out",
        folder / "out",
        *options,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        command, env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment, **pipes
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=180)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for_a_save(folder, process):
    def newest():
        return max(
            (x.stat().st_mtime_ns for x in folder.glob("out/mnljax-checkpoints/v2/runs/*.npz")),
            default=0,
        )

    before = newest()
    while newest() == before and process.poll() is None:
        time.sleep(0.002)


pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or devices.local_devices()[0].platform != "cpu",
    reason="these send POSIX signals and compare runs on the CPU",
)


def test_kills_and_interrupts_change_no_bit(tmp_path):
    whole = experiment(tmp_path, 6000)
    for sent, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]:
        process = start(tmp_path, program=("-c", EAGER))
        wait_for_a_save(tmp_path, process)
        process.send_signal(sent)
        assert ("to resume, run the same command again" in finish(process, status)) == (status > 0)
    assert not (tmp_path / "out" / "results.nc").exists()
    resumed = mj.run_experiment(mj.load_experiment(tmp_path / "e.toml"), tmp_path / "out")
    assert_same(resumed, whole)


@pytest.mark.usually
def test_several_devices_give_the_results_of_one(tmp_path):
    whole = experiment(tmp_path, 50)
    finish(start(tmp_path, JAX_NUM_CPU_DEVICES="3"))
    assert_same(mj.load_results(tmp_path / "out"), whole)


@pytest.mark.usually
def test_two_distributed_processes_give_the_results_of_one(tmp_path):
    whole = experiment(tmp_path, 50)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    direct = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
    processes = [
        start(tmp_path, "--coordinator", address, "--shard", f"{i}/2", **direct) for i in (0, 1)
    ]
    outputs = [finish(process) for process in processes]
    assert any("Wrote" in output for output in outputs)
    assert_same(mj.load_results(tmp_path / "out"), whole)


@pytest.mark.parametrize("name", ["array.sbatch", "hosts.sbatch"])
def test_the_slurm_scripts_give_srun_their_cores(name):
    script = Path(__file__).parents[2] / "examples" / name
    command = "bash", "-c", 'srun() { echo "$@"; }; source "$0"', script
    environment = os.environ | {"SLURM_CPUS_PER_TASK": "7", "SLURM_ARRAY_TASK_ID": "1"}
    given = subprocess.check_output(command, env=environment, text=True).split()
    assert "--cpus-per-task=7" in given[: given.index("mnljax")]
