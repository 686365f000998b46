"""All that mnljax knows of compilers, devices and JAX's versions (docs/architecture.md).

Code above this layer is written for one run, and for no device in particular.
"""
