import sys
from pathlib import Path

import jax
import pytest

from mnljax import memory


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
@pytest.mark.parametrize(("limit", "cleared"), [("100", [True]), ("100000000", [])])
def test_programs_are_dropped_only_when_memory_maps_run_short(monkeypatch, limit, cleared):
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(True))
    monkeypatch.setattr(Path, "read_text", lambda path: limit)
    memory.make_room_for_programs()
    assert calls == cleared
