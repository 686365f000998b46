"""How a check fails."""

from typing import Any

import numpy as np


def expect(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise AssertionError(problem)
