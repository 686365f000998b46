"""The directions of θ that rows of data see, and the entries of θ that they leave undetermined.

Every array has a first axis of G independent problems, and θ has b coordinates in each.
"""

from typing import NamedTuple

import numpy as np

# The relative error of stored features. What differs by less counts as equal.
RESOLUTION = 2 * float(np.finfo(np.float32).eps)
# Of so many rows, a Gram matrix is far faster than QR. Up to this condition number it is as good.
_MANY_ROWS, _BENIGN = 1000, 1e6


class Span(NamedTuple):
    directions: np.ndarray  # [G, b, b], as columns
    strengths: np.ndarray  # [G, b], the typical row's size along each; 0 if that is only rounding
    resolution: float

    @property
    def seen(self) -> np.ndarray:
        """[G, 1, b], true for the directions that the rows see."""
        return self.strengths[:, None] > 0

    def undetermined(self, axes: np.ndarray) -> np.ndarray:
        """[G, b], which entries of axes·θ an unseen direction moves by more than rounding could."""
        moved = axes @ self.directions
        unseen = np.linalg.norm(moved * ~self.seen, axis=-1)
        leverage = np.linalg.norm(
            moved / np.where(self.seen, self.strengths[:, None], np.inf), axis=-1
        )
        return unseen > 2 * self.resolution * leverage


def span_of(rows: np.ndarray, resolution: float = RESOLUTION) -> Span:
    """Of [G, n, b] rows, each scaled so that its error is at most `resolution`."""
    size = rows.shape[-1]
    _, values, directions = np.linalg.svd(triangle(rows, np.zeros((size, size))))
    strengths = values / np.sqrt(np.maximum((norms(rows) > 0).sum(axis=1, keepdims=True), 1))
    return Span(directions.mT, np.where(strengths > resolution, strengths, 0), resolution)


def triangle(rows: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """The [G, b, b] R with RᵀR = Σ row·rowᵀ, found without losing digits to the square."""
    if rows.shape[1] > _MANY_ROWS:
        gram = rows.mT @ rows
        lengths = np.sqrt(np.diagonal(gram, 0, 1, 2))[:, None]
        if lengths.all() and (np.linalg.cond(gram / lengths / lengths.mT) < _BENIGN).all():
            rows = np.linalg.cholesky(gram, upper=True)
    rest = (np.broadcast_to(x, (len(rows), *x.shape[-2:])) for x in more)
    return np.asarray(np.linalg.qr(np.concatenate([rows, *rest], axis=1), mode="r"))


def norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...b,...b", rows, rows))


def normalised(rows: np.ndarray) -> np.ndarray:
    """Each row over its norm, so that one huge row does not hide the others."""
    sizes = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(sizes > 0, sizes, 1)
