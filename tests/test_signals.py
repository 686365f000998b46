"""Ctrl-C and SIGTERM, at moments when a KeyboardInterrupt would be lost or late."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")

# The command, with `moment` in place of the import of JAX.
COMMAND = """
import ctypes, multiprocessing, os, runpy, signal, sys, time

class Finder:
    def find_spec(self, name, *_):
        if name == "jax":
            moment()
            os._exit(0)

{}

sys.meta_path.insert(0, Finder())
runpy.run_module("mnljax", run_name="__main__")
"""
SWALLOWING = """
def moment():
    try:
        print(flush=True)
        time.sleep(30)
    except BaseException:
        pass
"""
IN_NATIVE_CODE = """
def moment():
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print(flush=True)
    libc.pthread_mutex_lock(mutex)
"""
WITH_ANOTHER_HANDLER = """
def moment():
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.raise_signal(signal.SIGINT)
    time.sleep(0.1)
"""
ENDING_A_WORKER = """
def moment():
    forking = multiprocessing.get_context("fork")
    started = forking.Event()
    worker = forking.Process(target=lambda: (started.set(), time.sleep(30)))
    worker.start()
    started.wait()
    worker.terminate()
    worker.join()
    time.sleep(0.1)
"""


def outcome(moment, number=None):
    command = sys.executable, "-W", "ignore", "-c", COMMAND.format(moment)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            if number:
                process.stdout.readline()
                process.send_signal(number)
            return process.wait(30), process.stderr.read()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("moment", "number"),
    [(SWALLOWING, signal.SIGINT), (SWALLOWING, signal.SIGTERM), (IN_NATIVE_CODE, signal.SIGINT)],
    ids=["ctrl-c", "sigterm", "native code"],
)
def test_a_signal_stops_the_command(moment, number):
    assert outcome(moment, number) == (130, b"Stopped.\n")


@pytest.mark.parametrize("moment", [WITH_ANOTHER_HANDLER, ENDING_A_WORKER], ids=["own", "worker"])
def test_a_signal_that_is_for_another_does_not(moment):
    assert outcome(moment) == (0, b"")
