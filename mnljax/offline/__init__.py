"""Learning from choices and transitions that were logged elsewhere."""

from mnljax.offline.choices import fit_choices
from mnljax.offline.estimates import Fit
from mnljax.offline.features import FeatureMap, learn_features
from mnljax.offline.fitting import fit
from mnljax.offline.replaying import Replay, replay
from mnljax.offline.warm_starts import warm_start

__all__ = [
    "FeatureMap",
    "Fit",
    "Replay",
    "fit",
    "fit_choices",
    "learn_features",
    "replay",
    "warm_start",
]
