"""Block structure: groups of coordinates that no state and action mixes."""

from typing import Any, NamedTuple

import numpy as np

from mnljax.validation import is_traced

FLOAT64_RESOLUTION = 2e-15  # the rounding of a few operations


class BlockFeatures(NamedTuple):
    """Features with each pair's vectors cut down to the one block that they touch."""

    features: Any  # [T, S, A, U, b]
    block: np.ndarray  # [T, S, A]
    coordinates: np.ndarray  # [G, b], the user's index of each coordinate; d marks padding
    resolution: float = FLOAT64_RESOLUTION  # the relative error that the features came with
    naming: int = 0  # as in `Basis`


def find_blocks(features: Any, links: Any = None) -> BlockFeatures:
    """Split [T, S, A, U, d] features by their zero pattern. Traced features stay one block.

    Each row of an [n, d] pattern of `links` also keeps its coordinates together.
    """
    dim = features.shape[-1]
    dense = BlockFeatures(features, np.zeros(features.shape[:3], int), np.arange(dim)[None])
    if is_traced(features):
        return dense
    touched = (features != 0).any(axis=3)
    if touched.all(axis=-1).any():
        return dense
    rows = touched.reshape(-1, dim)
    coordinates = _pack(_components(rows if links is None else np.vstack([rows, links])), dim)
    if len(coordinates) == 1:
        return dense
    block_of = np.empty(dim + 1, int)
    block_of[coordinates] = np.arange(len(coordinates))[:, None]
    block = block_of[touched.argmax(axis=-1)]
    own = coordinates[block][:, :, :, None]
    kept = np.take_along_axis(features, np.minimum(own, dim - 1), axis=-1)
    return BlockFeatures(np.where(own < dim, kept, 0), block, coordinates)


def _components(touched: np.ndarray) -> list[np.ndarray]:
    """The coordinates that rows of an [n, d] pattern link, directly or through others."""
    from scipy.sparse import coo_array, csgraph

    rows, columns = np.nonzero(touched)
    links = np.ones(len(rows), bool), (touched.argmax(axis=1)[rows], columns)
    graph = coo_array(links, shape=(touched.shape[1],) * 2)
    labels = csgraph.connected_components(graph, directed=False)[1]
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _pack(components: list[np.ndarray], dim: int) -> np.ndarray:
    """Blocks as wide as the widest component. Narrow ones share, so padding stays under half."""
    size = max(map(len, components))
    blocks: list[list[int]] = [[]]
    for component in components:
        if len(blocks[-1]) + len(component) > size:
            blocks.append([])
        blocks[-1].extend(component)
    return np.array([block + [dim] * (size - len(block)) for block in blocks])
