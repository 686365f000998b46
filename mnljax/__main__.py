"""`mnljax` and `python -m mnljax`."""

from mnljax.caching import keep_compiled
from mnljax.cli import app


def main() -> None:
    keep_compiled()
    app(prog_name="mnljax")


if __name__ == "__main__":
    main()
