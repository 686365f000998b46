"""A live agent's state, in a file."""

import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import storage
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.epochs import Located, located, unlocated
from mnljax.agents.states import Stamp, same_signature
from mnljax.agents.wrappers import Wrapper
from mnljax.models import Model
from mnljax.models.kinds import require_model
from mnljax.models.labels import Labels, as_text, labels_of
from mnljax.pytree import classes_in, host_array, is_key

FORMAT = "mnljax-state/v1"


def save_state(path: str | Path, agent: Agent, model: Model, state: Any) -> None:
    """Write an agent's state, so that a kill or a full disk leaves the last one whole.

    The file holds arrays and JSON, and no pickles. Only an earlier state is ever replaced.
    """
    path, agent = Path(path).expanduser(), as_agent("agent", agent)
    require_model(model)
    own, position = unlocated(state)
    arrays = _by_name(_checked(agent, model, own))
    if arrays.keys() != _by_name(jax.eval_shape(agent.init, model)).keys():
        raise ValueError("state was made by another kind of agent; pass that agent")
    if path.exists() and (path.is_dir() or path.stat().st_size):
        try:
            _read(path)
        except ValueError as error:
            raise ValueError(f"{error}, so it is not replaced; choose another path") from None
    header: dict[str, Any] = {
        "format": FORMAT,
        "agent": _kinds(agent),
        "settings": _settings(agent),
    }
    header |= {"model": _sizes(model), "signature": np.asarray(model.signature, float).tolist()}
    header["labels"] = {kind: _texts(model, kind) for kind in _labelled(agent)}
    if isinstance(state, Located):
        header["position"] = int(position)
    storage.write_arrays(path, header, {name: host_array(x) for name, x in arrays.items()})


def load_state(path: str | Path, agent: Agent, model: Model) -> Any:
    """The state that `save_state` wrote, or a `ValueError` if it is for another agent or model.

    The model may have new rewards, and new features where docs/data.md says that a state is kept.
    """
    path, agent = Path(path).expanduser(), as_agent("agent", agent)
    require_model(model)
    path.stat()
    header, arrays = _read(path)
    like = jax.eval_shape(agent.init, model)
    wanted = _by_name(like)
    if header["agent"] != _kinds(agent) or arrays.keys() != wanted.keys():
        made_of = ", ".join(header["agent"])
        raise ValueError(f"{path} was saved by another kind of agent ({made_of}); pass that agent")
    for name, size in _sizes(model).items():
        if (saved := header["model"].get(name)) != size:
            raise ValueError(
                f"{path} is for a model with {name} = {saved}, but this one has {size}"
            )
    for kind, saved in header.get("labels", {}).items():
        now, then = (Labels(**{kind: x}) for x in (_texts(model, kind), saved))
        now.require_same(then, f"the model and {path}")
    stamped = Stamp in classes_in(like)  # such a state checks and converts itself
    if not stamped and agent.reads_features:
        signature, own = np.array(header["signature"]), np.asarray(model.signature, float)
        if signature.shape != own.shape or not same_signature(signature, own):
            raise ValueError(f"{path} was learnt under other features; pass the model that it had")
    leaves = [_restored(path, arrays[name], x, stamped) for name, x in wanted.items()]
    state = _checked(agent, model, jax.tree.unflatten(jax.tree.structure(like), leaves))
    if header["settings"] != _settings(agent):
        warnings.warn(f"{path} was learnt with other constants than this agent has", stacklevel=2)
    return located(state, jnp.int32(header["position"])) if "position" in header else state


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        header, arrays = storage.read_arrays(path)
    except storage.DamagedError:
        raise ValueError(f"{path} is damaged, or was not written by save_state") from None
    if (found := header.get("format")) != FORMAT:
        raise ValueError(f"{path} has the format {found!r}, and this mnljax reads {FORMAT!r}")
    return header, arrays


def _labelled(agent: Agent) -> tuple[str, ...]:
    """What its state is indexed by."""
    return ("features",) if agent.reads_features else ("states", "actions")


def _texts(model: Model, kind: str) -> Any:
    return list(map(as_text, getattr(labels_of(model), kind) or ()))


def _by_name(state: Any) -> dict[str, Any]:
    return {"state" + jax.tree_util.keystr(at): x for at, x in jax.tree.leaves_with_path(state)}


def _checked(agent: Agent, model: Model, state: Any) -> Any:
    agent.check(model)
    state = agent.checked_state(model, state)
    jax.eval_shape(agent.entered, model, state)  # which refuses arrays of other sizes
    return state


def _restored(path: Path, array: np.ndarray, like: Any, any_shape: bool) -> Any:
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=like.dtype)
    if array.shape != like.shape and not any_shape:
        raise ValueError(f"{path} has an array of shape {array.shape} where {like.shape} is needed")
    if array.dtype == np.float64 and like.dtype != np.float64:
        raise ValueError(f"{path} is in float64; load it with jax_enable_x64 turned on")
    return jnp.asarray(array, like.dtype)


def _unwrapped(agent: Agent) -> Agent:
    return _unwrapped(agent.agent) if isinstance(agent, Wrapper) else agent


def _kinds(agent: Agent) -> list[str]:
    return [kind.__name__ for kind in classes_in(_unwrapped(agent)) if kind is not type(None)]


def _settings(agent: Agent) -> list[str]:
    numbers = (x for x in jax.tree.leaves(_unwrapped(agent)) if not is_key(x) and np.size(x) == 1)
    return [f"{np.asarray(x, float).item():.6g}" for x in numbers]


def _sizes(model: Model) -> dict[str, Any]:
    sizes = {name: x for name, x in model.facts().items() if isinstance(x, int)}
    return {"kind": model.kind} | sizes
