"""`mnljax` and `python -m mnljax`. Nothing slow is imported until Ctrl-C is handled."""

import atexit
import gc

from mnljax.stopping import exit_on_signals


def main() -> None:
    exit_on_signals()
    from mnljax.backend.caching import keep_compiled
    from mnljax.cli import app

    keep_compiled()
    atexit.register(gc.freeze)  # or Python would search JAX's caches for garbage as it exits
    app(prog_name="mnljax")


if __name__ == "__main__":
    main()
