"""The result of a fit."""

import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mnljax import validation
from mnljax.models.labels import coefficient_names
from mnljax.offline.conditional_logit import Blocks

if TYPE_CHECKING:
    import pandas as pd

_MOST_PRINTED = 60


class _Estimates(NamedTuple):
    theta: np.ndarray  # [d], or [H, d] if each stage has its own
    standard_errors: np.ndarray  # like `theta`; infinite where the data do not determine it
    covariance: np.ndarray  # [d, d] or [H, d, d], the inverse of the observed information
    log_likelihood: float
    transitions: int


class Fit(_Estimates):
    """What `fit` and `fit_choices` return: float64 NumPy arrays, in the user's order and units.

    It prints as its `table`, and serves as an environment's `theta` and in `warm_start`. It unpacks
    as (theta, standard_errors, covariance, log_likelihood, transitions). The attribute `converged`
    is false if the search stopped short of the maximum, and `names` has any names of the features.
    """

    converged: bool = True
    names: tuple[Hashable, ...] | None = None

    def table(self, confidence: float = 0.95) -> "pd.DataFrame":
        """Each `coefficient` with its `standard_error`, and its interval from `low` to `high`."""
        import pandas as pd

        quantile = normal_quantile(confidence)
        names = coefficient_names(self.names, self.theta.shape[-1])
        index = pd.Index(names, tupleize_cols=False)
        if self.theta.ndim == 2:
            stages = range(len(self.theta))
            index = pd.MultiIndex.from_product([stages, index], names=["stage", None])
        theta, errors = self.theta.ravel(), self.standard_errors.ravel()
        interval = {"low": theta - quantile * errors, "high": theta + quantile * errors}
        return pd.DataFrame({"coefficient": theta, "standard_error": errors, **interval}, index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if np.isinf(self.standard_errors).any():
            warnings.warn(
                "this fit has entries that its data do not determine, so their values are "
                "arbitrary; drop a feature, or fit with regularization",
                stacklevel=2,
            )
        return np.array(self.theta, dtype, copy=copy)

    def _replace(self, **changes: Any) -> Fit:  # type: ignore[override]
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    def __repr__(self) -> str:
        header = ["coefficient", "standard error", "95% low", "95% high"]
        table = self.table().set_axis(header, axis=1)
        return (
            table.to_string(float_format="{:.4g}".format, max_rows=_MOST_PRINTED, col_space=10)
            + f"\n{self.transitions:,} observations, log-likelihood {self.log_likelihood:,.3f}"
            + ", not converged" * (not self.converged)
        )


def normal_quantile(confidence: float) -> float:
    """How many standard errors an interval reaches on each side."""
    from scipy.special import ndtri

    return float(ndtri((1 + validation.number("confidence", confidence, below=1)) / 2))


def reported(
    blocks: Blocks,
    coordinates: np.ndarray,
    shape: tuple[int, ...],
    transitions: int,
    names: Sequence[Hashable] | None,
) -> Fit:
    """The `Fit` of a θ of this shape, with a warning for each way in which it falls short."""
    theta, errors, covariance = (
        x[0] if len(shape) == 1 else x for x in _placed(blocks, coordinates, shape[-1])
    )
    found = Fit(theta, errors, covariance, float(blocks.log_likelihood.sum()), transitions)
    found.converged, found.names = bool(blocks.converged.all()), tuple(names) if names else None
    if not found.converged:
        warnings.warn(
            "fit did not converge, so θ and its errors are not those of the maximum. Look for "
            "extreme features or offsets, or set regularization",
            stacklevel=3,
        )
    if len(undetermined := np.argwhere(np.isinf(errors)).tolist()):
        first = repr(names[undetermined[0][-1]]) if names else f"theta{undetermined[0]}"
        warnings.warn(
            f"the data do not determine {len(undetermined)} of θ's {theta.size} entries, first "
            f"{first}: features never vary that way within a choice, or they predict some outcomes "
            "perfectly (separation). Their standard errors are infinite; drop a feature, gather "
            "more data, or set regularization",
            stacklevel=3,
        )
    return found


def _placed(blocks: Blocks, coordinates: np.ndarray, dim: int) -> tuple[np.ndarray, ...]:
    """Each stage's θ, errors and covariance in the user's order. The coordinate d is padding."""
    stages = len(blocks.theta) // len(coordinates)
    places = np.tile(coordinates, (stages, 1))
    stage = np.repeat(np.arange(stages), len(coordinates))[:, None]
    theta, covariance = np.zeros((stages, dim + 1)), np.zeros((stages, dim + 1, dim + 1))
    theta[stage, places] = blocks.theta
    unknown = blocks.undetermined[:, None] | blocks.undetermined[..., None]
    own = np.where(unknown, np.diag(np.full(places.shape[1], np.inf)), blocks.covariance)
    covariance[stage[..., None], places[..., None], places[:, None]] = own
    covariance = covariance[:, :dim, :dim]
    return theta[:, :dim], np.sqrt(np.diagonal(covariance, 0, 1, 2)), covariance
