"""Figures of what one agent has learnt: a policy, and estimates over time."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax import validation
from mnljax.analysis import drawing
from mnljax.envs.labelled import checked_policy, finite_model, names_of, possible_states
from mnljax.models.kinds import continues
from mnljax.offline.estimates import normal_quantile
from mnljax.simulation import optimal_policy

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_MOST_PANELS, _MOST_TICKS, _LONGEST_TICK = 12, 20, 40
_MOST_CELLS = 1000  # along an axis; more would not be seen
_SLICES = 12  # of a cell, which its actions share by their probabilities
_OTHERS = "0.85"
_FILLS = sorted(drawing.COLOURS, key=lambda colour: colour == "#000000")


def policy(problem: Any, policy: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The action in each state and stage, with the problem's labels. By default a best policy's.

    Actions share a cell in proportion to their probabilities. A state that cannot occur at a stage
    is blank, and of more than 1,000 states or stages an even sample is shown.
    """
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    model = finite_model(problem)
    if policy is None and model is problem:
        raise ValueError("a model has no best policy; pass one, such as agent.plan(...).policy")
    policy = checked_policy(model, optimal_policy(problem) if policy is None else policy)
    possible = possible_states(model)
    stages, states = _some(np.arange(model.horizon)), _some(np.flatnonzero(possible.any(axis=0)))
    shares = (policy * possible[..., None])[np.ix_(stages, states)]
    uses = shares.sum(axis=(0, 1))
    used = np.flatnonzero(uses)
    commonest = sorted(used.tolist(), key=lambda action: -uses[action])
    named = sorted(commonest[: len(drawing.COLOURS)])
    # Where there are enough colours, an action has the same one under every policy.
    numbers = named if model.actions <= len(drawing.COLOURS) else range(len(named))
    colours = np.array([to_rgb(_OTHERS)] * model.actions + [to_rgb("white")])
    colours[named] = [to_rgb(_FILLS[number]) for number in numbers]
    ends = shares.cumsum(axis=-1)
    slices = [(ends < (part + 0.5) / _SLICES).sum(axis=-1) for part in range(_SLICES)]
    image = colours[np.transpose(slices, (2, 1, 0)).reshape(len(states), -1)]

    ax, extent = drawing.axes(ax), (-0.5, model.horizon - 0.5, -0.5, len(states) - 0.5)
    ax.imshow(image, aspect="auto", origin="lower", extent=extent, interpolation="nearest")
    for draw, count in (ax.axvline, model.horizon), (ax.axhline, len(states)):
        for edge in range(1, count if count <= 3 * _MOST_TICKS else 0):
            draw(edge - 0.5, color="white", linewidth=0.6)
    rows, labels = (
        range(0, len(states), math.ceil(len(states) / _MOST_TICKS)),
        names_of(model, "states"),
    )
    ax.set_yticks(
        rows, [_short(labels[states[row]]) for row in rows], parse_math=False, fontsize="small"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(ylabel="State", xlabel="Stage")
    ax.xaxis.set_visible(not continues(model))
    actions = names_of(model, "actions")
    handles = [Patch(color=colours[x], label=_short(actions[x])) for x in named]
    others = [Patch(color=_OTHERS, label=f"{len(used) - len(named):,} other actions")]
    drawing.legend(ax, handles + others * (len(used) > len(named)), "Action")
    return ax


def estimates(
    history: "xr.Dataset",
    ax: "Axes | Sequence[Axes] | None" = None,
    *,
    coefficients: Sequence[str | int] | None = None,
    confidence: float = 0.95,
) -> "list[Axes]":
    """An `estimate_history`, with bands of its standard errors, and any true values.

    Coefficients have their own units, so each gets a panel, and `ax` is a list of as many Axes.
    Choose `coefficients` by name or position; by default the first 12 are shown.
    """
    from matplotlib import pyplot

    quantile = normal_quantile(confidence)
    known = history.coefficient.values.tolist()
    wanted = [coefficients] if isinstance(coefficients, str) else coefficients
    names = [_coefficient(x, known) for x in (known[:_MOST_PANELS] if wanted is None else wanted)]
    if own_figure := ax is None:
        columns = 2 if len(names) == 4 else min(len(names), 3)
        rows = math.ceil(len(names) / columns)
        figure = pyplot.figure(
            figsize=(max(3 * columns, 4.5), 2.2 * rows + 0.5), layout="constrained"
        )
        ax = [figure.add_subplot(rows, columns, place + 1) for place in range(len(names))]
    if len(panels := list(np.ravel(np.array(ax, object)))) != len(names):
        raise ValueError(f"ax has {len(panels)} Axes for {len(names)} coefficients; give one each")
    for panel, name in zip(panels, names, strict=True):
        one = history.sel(coefficient=name)
        middle, reach = one["estimate"].values, quantile * one["standard_error"].values
        label, style = f"Estimate, {confidence:.0%} band", {"color": drawing.colour(0)}
        drawing.band(panel, one.episode, middle, middle - reach, middle + reach, label, style)
        if "truth" in one:
            panel.plot(one.episode, one["truth"], "--", color="black", linewidth=1, label="Truth")
        panel.set(xlabel="Episode", ylim=_view(one, reach))
        panel.locator_params("x", integer=True)
        panel.set_title(name, parse_math=False, fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
    handles = drawing.labelled_lines(panels[-1])
    if own_figure:
        labels = [one.get_label() for one in handles]
        drawing.plain_legend(figure, handles, labels, loc="outside lower center", ncols=2)
    else:
        drawing.legend(panels[-1], handles)
    return panels


def _some(indices: np.ndarray) -> np.ndarray:
    return indices[:: math.ceil(len(indices) / _MOST_CELLS)]


def _short(label: object) -> str:
    parts = label if isinstance(label, tuple) and label else [label]
    text = " ".join(", ".join(map(str, parts)).split())
    return text if len(text) <= _LONGEST_TICK else text[: _LONGEST_TICK - 1] + "…"


def _coefficient(given: str | int, known: list[str]) -> str:
    if isinstance(given, str):
        return validation.choice("coefficients", given, known)
    return known[validation.count("coefficients", given, least=0, most=len(known) - 1)]


def _view(one: "xr.Dataset", reach: np.ndarray) -> tuple[float, float] | None:
    """Without the first twentieth, whose wide band would flatten the rest."""
    late = (one.episode >= one.episode[-1] / 20).values
    middle = one["estimate"].values[late]
    shown = np.concatenate([middle - reach[late], middle + reach[late], one.get("truth", middle)])
    if not len(shown := shown[np.isfinite(shown)]) or not (margin := np.ptp(shown) / 10):
        return None
    return shown.min() - margin, shown.max() + margin
