import pytest

from mnljax.experiments.progress import Progress


@pytest.fixture
def played(monkeypatch):
    """The episodes that each chunk plays, over all its runs."""
    counts, report = [], Progress.played

    def counting(self, program, episodes):
        counts.append(episodes)
        report(self, program, episodes)

    monkeypatch.setattr(Progress, "played", counting)
    return counts
