import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import mnljax as mj
from tests.oracles.online import hessian, project


def test_one_choice_at_a_time_is_the_omd_step():
    rng, optimizer = (
        np.random.default_rng(0),
        optax.chain(optax.identity(), mj.interop.omd(2, 0.5, 0.8)),
    )
    theta, matrix = np.zeros(3), 0.5 * np.eye(3)
    params, state, update = theta, optimizer.init(theta), jax.jit(optimizer.update)
    for _ in range(20):
        known = {"mask": np.array([True, True, False, True]), "offsets": rng.normal(size=4)}
        features = np.where(known["mask"][:, None], rng.normal(size=(4, 3)), np.nan)
        theta, matrix = mj.kernels.omd_step(
            theta, matrix, features, 1, step_size=2, bound=0.8, **known
        )
        grads = mj.kernels.gradient(params, features, 1, **known)
        updates, state = update(grads, state, params, features=features, **known)
        params = optax.apply_updates(params, updates)
    assert_allclose(params, theta, atol=1e-5)
    assert_allclose(state[1].hessian, matrix, rtol=1e-4)


def test_a_batch_with_a_mean_loss_and_a_pytree_is_one_step_on_the_summed_loss():
    rng, optimizer = np.random.default_rng(0), mj.interop.omd(bound=0.5, reduction="mean")
    inputs, labels = rng.normal(size=(30, 2)), rng.integers(3, size=30)
    params = {"bias": np.zeros(3), "weights": np.zeros((2, 3))}

    def logits(params):
        return inputs @ params["weights"] + params["bias"]

    @jax.jit
    def step(params):
        grads = jax.grad(
            lambda x: optax.softmax_cross_entropy_with_integer_labels(logits(x), labels).mean()
        )(params)
        return optimizer.update(grads, optimizer.init(params), params, logits_fn=logits)

    updates, state = step(params)
    features, even = [np.kron([1, *x], np.eye(3)) for x in inputs], np.full(3, 1 / 3)
    metric = np.eye(9) + sum(hessian(even, phi) for phi in features)
    slope = sum(even @ phi - phi[label] for phi, label in zip(features, labels, strict=True))
    theta = project(-np.linalg.solve(metric, slope), metric, 0.5)
    assert_allclose(np.append(updates["bias"], updates["weights"]), theta, atol=1e-5)
    later = sum(hessian(softmax(phi @ theta), phi) for phi in features)
    assert_allclose(state.hessian, np.eye(9) + later, atol=1e-4)


def test_misuse_is_named():
    optimizer, theta = mj.interop.omd(), np.zeros(3)
    with pytest.raises(ValueError, match="features= or logits_fn="):
        optimizer.update(theta, optimizer.init(theta), theta)
    with pytest.raises(ValueError, match=r"pass \[..., U, 3\]"):
        optimizer.update(theta, optimizer.init(theta), theta, features=np.zeros((3, 2)))
    with pytest.raises(ValueError, match="last layer only"):
        optimizer.init(np.zeros(10**6))
    params = {"w": np.zeros(2), "b": np.zeros(())}
    with pytest.raises(ValueError, match=r"params is a dict.*pass logits_fn="):
        optimizer.update(params, optimizer.init(params), params, features=np.zeros((4, 3)))


def test_accumulating_gradients_without_their_curvature_is_refused():
    omd, theta = mj.interop.omd(), np.zeros(3)
    for inner in omd, optax.chain(optax.clip(1), optax.inject_hyperparams(mj.interop.omd)()):
        with pytest.raises(ValueError, match="add up the gradients yourself"):
            optax.MultiSteps(inner, 4).init(theta)
    beside = {"omd": omd, "rest": optax.MultiSteps(optax.sgd(1), 4).gradient_transformation()}
    optax.partition(beside, ("omd", "rest")).init((theta, theta))


def first_step(features, slope, ridge):
    even = np.full(features.shape[1], 1 / features.shape[1])
    metric = ridge * np.eye(len(slope)) + sum(hessian(even, phi) for phi in features)
    return -np.linalg.solve(metric, slope)


def test_wrappers_skip_batches_schedule_the_ridge_and_split_the_parameters():
    features = np.random.default_rng(0).normal(size=(8, 4, 3))
    scheduled = optax.inject_hyperparams(mj.interop.omd)(regularization=1.0)
    parts = optax.partition({"omd": scheduled, "rest": optax.sgd(1)}, ("omd", "rest"))
    optimizer, params = optax.apply_if_finite(parts, 5), (jnp.zeros(3), jnp.zeros(()))
    state = optimizer.init(params)
    state.inner_state.inner_states["omd"].inner_state.hyperparams["regularization"] *= 9

    @jax.jit
    def update(slope, state):
        grads = slope, jnp.ones(())
        return optimizer.update(grads, state, params, logits_fn=lambda own: features @ own[0])

    _, state = update(np.full(3, np.nan), state)
    updates, _ = update(np.ones(3), state)
    assert_allclose(updates[0], first_step(features, np.ones(3), 9), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "size"), [(jnp.bfloat16, 20), (jnp.float16, 2)])
def test_half_precision_takes_the_same_steps_however_small(dtype, size):
    features, omd = np.random.default_rng(0).normal(size=(8, 4, size)), mj.interop.omd()

    @jax.jit
    def step(theta, state, slope, features):
        updates, state = omd.update(jnp.full(size, slope, dtype), state, theta, features=features)
        return optax.apply_updates(theta, updates), state

    theta = jnp.zeros(size, dtype)
    theta, _ = step(theta, omd.init(theta), 1.0, features)
    assert theta.dtype == dtype
    assert_allclose(np.float64(theta), first_step(features, np.ones(size), 1), rtol=0.005)

    theta = jnp.ones(size, dtype)
    state = omd.init(theta)
    for _ in range(256):  # each is far below the parameters' spacing
        theta, state = step(theta, state, -(2.0**-13), 0 * features)
    assert_allclose(np.float64(theta), 1 + 2**-5)
