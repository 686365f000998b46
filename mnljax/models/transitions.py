"""Multinomial-logit transitions: how the probabilities of each pair's outcomes depend on θ."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import positions, total
from mnljax.backend.matrices import matvec
from mnljax.kernels.counts import per_pair
from mnljax.kernels.divergence import kl_and_probabilities
from mnljax.kernels.likelihood import mean_feature, outer_sum, softmax
from mnljax.kernels.linalg import sandwich
from mnljax.models.basis import Basis
from mnljax.models.coordinates import Coordinates
from mnljax.pytree import Node


def cell(table: Any, stages: Any, pairs: Any) -> Any:
    """One run's [..., T, N] table at these stages and pairs. Either axis may have length 1."""
    return table[..., stages % table.shape[-2], pairs % table.shape[-1]]


class Family(Node):
    """What Chowdhury et al. (2021) read from ψ, φ and the Aᵢ, beyond the features."""

    penalty: Array  # [b, b, G], 𝔸 in stored coordinates
    user_penalty: Array  # [b, b, G], 𝔸 in the user's
    penalty_norm: Array  # its largest eigenvalue there
    gram: Array  # [b, b, T, N], G in stored coordinates
    largest_variance: Array  # β: no Hessian of Z exceeds β·G


class Transitions(Node, Coordinates):
    """How each pair's outcomes depend on θ. It is the base of `LogitModel`.

    Tables end in [T, N]. T is H, or 1 where the stages agree, and N = S·A counts the pairs, at
    index s·A + a. Parameters are stored as G blocks of b coordinates, where each pair's features
    lie in one block.

    Features and θ are in the whitened coordinates of `basis`; `pack` and `unpack` convert a θ.
    """

    features: Array  # [U, b, T, N], less a vector for each pair; zero for a masked outcome
    origins: Array  # [b, T, N], that vector, which only `mnljax.family` needs
    reference: Array  # [T, N], the outcome whose features the papers take to be 0
    offsets: Array  # [U, T, N], −∞ for a masked outcome
    successors: Any  # [U, T, N]; None in a factored model
    block: Array  # [T, N], the block of each pair's features
    basis: Basis
    spread: Array  # [b, b, G], the precision of θ under which typical logits have variance 1
    restraint: Array  # [T, N], 1 or the factor that brings a pair's variance there down to 4
    signature: Array  # [2, d + 1], to tell whether another model has the same probabilities
    bound: Array  # the papers' B: the user's, times `feature_scale`
    feature_scale: Array  # the papers' features, of norm up to 1, are the user's over this
    family: Family | None  # None stands for one-hot ψ: 𝔸 = I, G = Σφφᵀ and β = ½
    shared: bool = struct.field(pytree_node=False)  # whether all stages have one parameter

    @property
    def outcomes(self) -> int:
        return len(self.features)

    @property
    def mask(self) -> Array:
        """[U, T, N], true for the outcomes that exist."""
        return self.offsets > -jnp.inf

    @property
    def gram(self) -> Array:
        """[b, b, T, N], the G of Chowdhury et al."""
        if self.family is not None:
            return self.family.gram
        return outer_sum(self.mask.astype(float), self.features + self.origins)

    @property
    def largest_variance(self) -> Array:
        """The β of Chowdhury et al."""
        return jnp.asarray(0.5) if self.family is None else self.family.largest_variance

    @property
    def least_variance(self) -> Array:
        """Their α."""
        return jnp.zeros(())

    def as_one_block(self) -> Self:
        """The same model with dense features."""
        placed = self.per_pair(self.basis.coordinates[..., None])[:, None]
        placed = (placed == positions(self.dim, 2)).astype(float)  # [b, d, T, N]

        def widened(table: Array) -> Array:
            return jnp.einsum("ubtn,bdtn->udtn", table, placed, precision="highest")

        family = self.family and self.family.replace(
            penalty=self.basis.dense(self.family.penalty)[..., None],
            user_penalty=self.basis.dense(self.family.user_penalty)[..., None],
            gram=widened(widened(self.family.gram).swapaxes(0, 1)),
        )
        return self.replace(
            features=widened(self.features),
            origins=widened(self.origins[None])[0],
            block=jnp.zeros_like(self.block),
            basis=self.basis.as_one_block(),
            spread=self.basis.dense(self.spread)[..., None],
            family=family,
        )

    def centred(self, evenly: Any) -> Self:
        """With each pair's features less their mean if `evenly`, or else its `reference`'s."""
        exists = self.mask
        if self.features.shape[2] == 1:  # then the stages also share which outcomes exist
            exists = exists[:, :1]
        chosen = positions(self.outcomes, self.reference.ndim) == self.reference
        weights = jnp.where(evenly, exists / total(exists.astype(float)), chosen)
        shift = mean_feature(weights, self.features)
        features = jnp.where(exists[:, None], self.features - shift, 0)
        return self.replace(features=features, origins=self.origins + shift)

    def per_pair(self, blocks: Array) -> Array:
        """Each pair's own block of a [..., G, T] array, as a [..., T, N] table."""
        return per_pair(blocks, self.block)

    def probabilities(self, theta: Array) -> Array:
        """[U, T, N] outcome probabilities under a stored θ."""
        return softmax(self.per_pair(theta), self.features, self.offsets)

    @property
    def penalty_norm(self) -> Array | float:
        """The largest eigenvalue of 𝔸."""
        return 1.0 if self.family is None else self.family.penalty_norm

    @property
    def penalty(self) -> Array:
        """[d, d], 𝔸 in the user's coordinates."""
        if self.family is None:
            return jnp.eye(self.dim)
        return self.basis.dense(self.family.user_penalty)


class LogitStep(NamedTuple):
    """One step as an exponential family, for a θ in the user's units."""

    model: Transitions
    stage: Array
    choices: Array  # [F]

    def log_partition(self, theta: Array) -> Array:
        offsets = jax.nn.log_softmax(self._at(self.model.offsets), axis=0)
        logits = self._logits(self.model.features, theta) + offsets
        return (jax.nn.logsumexp(logits, 0) + self._logits(self.model.origins[None], theta)).sum()

    def divergence(self, theta: Array, change: Array) -> Array:
        logits, shifts = (self._logits(self.model.features, x) for x in (theta, change))
        log_p = jax.nn.log_softmax(logits + self._at(self.model.offsets), axis=0)
        return kl_and_probabilities(log_p, jnp.exp(log_p), shifts)[0].sum()

    def gram(self) -> Array:
        basis, own = self.model.basis, self._at(self.model.gram)
        blocks = jnp.zeros_like(basis.rotation).at[..., self._at(self.model.block)].add(own)
        return basis.dense(sandwich(basis.duals, blocks))

    def _at(self, table: Array) -> Array:
        return cell(table, self.stage, self.choices)

    def _logits(self, features: Array, theta: Array) -> Array:
        return matvec(self._at(features), self._at(self.model.per_pair(self.model.pack(theta))))
