"""Learning from transitions that were logged elsewhere."""

from mnljax.offline.features import FeatureMap, learn_features
from mnljax.offline.fitting import Fit, fit
from mnljax.offline.replaying import Replay, replay, warm_start

__all__ = ["FeatureMap", "Fit", "Replay", "fit", "learn_features", "replay", "warm_start"]
