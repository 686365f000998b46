"""Exponential families over one continuous state, by quadrature on a grid."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.exponential import from_exponential_family

# The most numbers in the features, which have d for each state, action and next state.
MOST_NUMBERS = 2**26


def on_grid(
    psi: Callable[[float], Any],
    phi: Callable[[float, Any], Any],
    matrices: Any,
    reward: Callable[[float, Any], Any],
    theta: Any,
    horizon: int,
    *,
    grid: Any,
    actions: Sequence[Any],
    base: Callable[[np.ndarray, float, Any], Any] | None = None,
    bound: Any = None,
    initial_state: float = 0.0,
) -> FiniteEnv:
    """The finite MDP that the trapezoid rule makes of a family with a real state.

    State i is `grid[i]`. Values and regret are those of this discretised MDP, so refine and widen
    the grid until they settle.

    Args:
        psi: ψ(s′), giving p numbers.
        phi: φ(s, a), giving q numbers.
        matrices: [d, p, q], the Aᵢ.
        reward: r(s, a).
        theta, horizon, bound: as in `from_arrays`.
        grid: increasing points, which need not be evenly spaced.
        actions: the values of a.
        base: the density h(s′, s, a), called with the whole grid for s′; 1 by default.
        initial_state: a real state. Between two points, it is split linearly between them.
    """
    for name, function in {"psi": psi, "phi": phi, "reward": reward, "base": base}.items():
        if not callable(function) and (name != "base" or base is not None):
            raise ValueError(f"{name} must be a function; for tables, use from_exponential_family")
    if not isinstance(actions, Iterable):
        raise ValueError(f"actions is {actions!r}; pass the actions themselves, such as [-1, 1]")
    grid, actions = validation.real_array("grid", grid), list(actions)
    if grid.ndim != 1 or len(grid) < 2 or not actions:
        raise ValueError(
            f"grid has shape {grid.shape} and there are {len(actions)} actions; "
            "pass a row of at least two points, and at least one action"
        )
    validation.require_finite("grid", grid)
    gaps = np.diff(grid, prepend=-np.inf)
    validation.require("grid", gaps > 0, grid, "is {:g}, not above the point before; sort it")
    _require_small(len(grid), len(actions), np.prod(np.shape(matrices)[:1], dtype=int))
    start = validation.shaped("initial_state", initial_state, ())
    fix = f"is {{:g}}; pass a state on the grid, from {grid[0]:g} to {grid[-1]:g}"
    validation.require("initial_state", (start >= grid[0]) & (start <= grid[-1]), start, fix)

    def table(name: str, function: Callable[[float, Any], Any]) -> Any:
        return validation.real_array(name, [[function(s, a) for a in actions] for s in grid])

    weights = np.convolve(gaps[1:], [0.5, 0.5])
    density = 1 if base is None else table("base", lambda s, a: base(grid, s, a) + 0 * grid)
    validation.require("base", density >= 0, density, "is {:g}; pass h itself, not its logarithm")
    xp = validation.array_module(start)
    place = xp.interp(start, grid, np.arange(len(grid)))
    return from_exponential_family(
        validation.real_array("psi", [psi(s) for s in grid]).reshape(len(grid), -1),
        table("phi", phi).reshape(len(grid), len(actions), -1),
        matrices,
        table("reward", reward),
        theta,
        horizon,
        base=density * weights,
        bound=bound,
        initial_state=xp.maximum(1 - abs(np.arange(len(grid)) - place), 0),
    )


def _require_small(points: int, actions: int, dim: Any) -> None:
    if points**2 * actions * int(dim) > MOST_NUMBERS:
        raise ValueError(
            f"a grid of {points:,} points is too large to plan in, with {actions} actions and "
            f"d = {dim}; use at most {int((MOST_NUMBERS / actions / dim) ** 0.5):,}"
        )


def sinusoidal(
    points: int = 61, horizon: int = 10, *, limit: float = 6.0, bound: Any = None
) -> FiniteEnv:
    """A density with several modes (Li et al. 2022), on `points` even steps over ±`limit`, from 0.

    h = exp(−|s′|^1.7/1.7), ψ = sin 4s′, φ = (s, a), θ = (1, 1) and a = ±1. The reward has bumps
    at π/8 and −3π/8, where ψ is 1.
    """
    points, limit = validation.count("points", points, least=2), validation.number("limit", limit)
    _require_small(points, actions=2, dim=2)
    return on_grid(
        psi=lambda s: np.sin(4 * s),
        phi=lambda s, a: (s, a),
        matrices=np.eye(2)[:, None],
        reward=lambda s, a: np.exp(-10 * (s - np.array([1, -3]) * np.pi / 8) ** 2).sum(),
        theta=[1, 1],
        horizon=horizon,
        grid=np.linspace(-limit, limit, points),
        actions=[-1, 1],
        base=lambda following, s, a: np.exp(-(abs(following) ** 1.7) / 1.7),
        bound=bound,
    )
