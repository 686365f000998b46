"""Means over runs, with confidence intervals."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mnljax import validation
from mnljax.offline.estimates import normal_quantile

if TYPE_CHECKING:
    import xarray as xr

# From so many draws on, a band stops at the extremes: they miss a median under once in 500 times.
_ENOUGH = 10


class Band(NamedTuple):
    mean: "xr.DataArray"
    low: "xr.DataArray"
    high: "xr.DataArray"


def mean_interval(
    values: "xr.DataArray", confidence: float = 0.95
) -> tuple["xr.DataArray", "xr.DataArray"]:
    """The mean over instances and seeds, and the half-width of its Student-t interval.

    Seeds of one instance are not independent draws of a problem. So with several instances, their
    means are the sample; with one, its seeds are. One run alone has half-width NaN.
    """
    sample, like = _sample(values)
    mean, _, half_width = _student(sample, confidence)
    return like.copy(data=mean), like.copy(data=half_width)


def mean_band(
    values: "xr.DataArray", confidence: float = 0.95, within: tuple[float, float] = (0, np.inf)
) -> Band:
    """The `mean`, with the `low` and `high` of an interval that suits skewed regret.

    It is `mean_interval`, lengthened on the side of the tail by Johnson's correction for skewness.
    It is then cut to `within`, and with ten or more draws to their own range.
    """
    sample, like = _sample(values)
    (mean, error, half_width), size = _student(sample, confidence), sample.shape[-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        standard = (sample - mean[..., None]) / sample.std(axis=-1, keepdims=True)
        skewness = np.nan_to_num((standard * standard * standard).mean(axis=-1))
        shift = error * skewness * (2 * normal_quantile(confidence) ** 2 + 1) / (6 * size**0.5)
        low, high = (
            mean - half_width + np.minimum(shift, 0),
            mean + half_width + np.maximum(shift, 0),
        )
    least, most = sample.min(axis=-1), sample.max(axis=-1)
    if size < _ENOUGH:
        least, most = np.minimum(least, within[0]), np.maximum(most, within[1])
    ends = np.clip(low, least, mean), np.clip(high, mean, np.maximum(most, mean))
    return Band(*(like.copy(data=x) for x in (mean, *ends)))


def run_quantiles(runs: np.ndarray, shares: list[float]) -> np.ndarray:
    """NumPy's, over the first axis. Between a number and a failed run's infinity lies infinity."""
    with np.errstate(invalid="ignore"):
        between = np.quantile(runs, shares, axis=0)
    return np.where(np.isnan(between), np.quantile(runs, shares, axis=0, method="higher"), between)


def _sample(values: "xr.DataArray") -> tuple[np.ndarray, "xr.DataArray"]:
    """The independent draws on a last axis, and an array with the labels of the others."""
    values = values.expand_dims([dim for dim in ("instance", "seed") if dim not in values.dims])
    values = values.transpose(..., "instance", "seed")
    sample = values.values.mean(axis=-1 if values.sizes["instance"] > 1 else -2, dtype=float)
    return sample, values.isel(instance=0, seed=0, drop=True)


def _student(sample: np.ndarray, confidence: float) -> tuple[np.ndarray, ...]:
    """The mean, its standard error and its half-width."""
    from scipy.special import stdtrit

    confidence, size = validation.number("confidence", confidence, below=1), sample.shape[-1]
    with np.errstate(invalid="ignore"):  # a failed run's regret is infinite
        mean = sample.mean(axis=-1)
        error = sample.std(axis=-1, ddof=1) / size**0.5 if size > 1 else mean * np.nan
    return mean, error, error * stdtrit(size - 1, (1 + confidence) / 2)
