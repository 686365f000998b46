"""Reinforcement learning in multinomial-logit and exponential-family MDPs, in JAX."""

import lazy_loader

# Each name in __init__.pyi is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
