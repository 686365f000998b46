"""A hint on which values XLA's CPU compiler should store. It changes no result."""

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_fence_p = Primitive("fence")


def computed_once(x: Array) -> Array:
    """`x` itself, stored instead of recomputed by each expression that reads it.

    On a CPU, XLA copies cheap arithmetic into every consumer, which compounds along a chain. It
    also does not vectorise a loop that has a look-up fused into it. A GPU gets no fence.
    """
    return _fence_p.bind(x)


_fence_p.def_impl(lambda x: x)
_fence_p.def_abstract_eval(lambda x: x)
ad.deflinear2(_fence_p, lambda cotangent, _: [computed_once(cotangent)])
batching.defvectorized(_fence_p)
mlir.register_lowering(_fence_p, lambda _, x: [x])
mlir.register_lowering(
    _fence_p, mlir.lower_fun(jax.lax.optimization_barrier, multiple_results=False), "cpu"
)
