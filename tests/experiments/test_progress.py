import sys
from types import SimpleNamespace

import pytest

import mnljax as mj
from mnljax.experiments import progress, workers
from tests.experiments.small import Wanderer, sweep


def test_the_time_left_follows_each_programs_own_pace(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = progress.Progress(threads=1, shown=False)
    shown.expect("slow", 100)
    shown.expect("fast", 900)
    shown.doing("compiling", "slow")
    assert shown.status() == (0, "0%: compiling slow")
    clock.now = 500
    shown.doing("playing", "slow")
    clock.now += 60
    shown.played("slow", 10)
    assert shown.status()[1] == "1%, at least 0:09:00 left: playing slow"
    shown.doing("playing", "fast")
    clock.now += 1
    shown.played("fast", 300)
    assert shown.status()[1] == "31%, about 0:09:02 left: playing fast"


@pytest.mark.parametrize(("terminal", "wanted"), [(True, True), (False, True), (True, False)])
def test_a_terminal_gets_a_bar_and_a_log_plain_lines(capsys, monkeypatch, terminal, wanted):
    monkeypatch.delenv("TTY_COMPATIBLE", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    monkeypatch.setattr(workers, "_WAKING_SECONDS", 0.001)
    agents = mj.grid("[b]own", Wanderer, heat=[1.0, 2.0])
    sweep(agents=agents, seeds=2, episodes=5000, progress=wanted)
    text = capsys.readouterr().err
    assert ("playing [b]own (heat=1) and 1 more" in text) == wanted
    assert ("\x1b" in text) == (wanted and terminal)
