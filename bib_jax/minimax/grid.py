"""The grid on which the best agent is computed. Gaps and regrets are in units of σ.

Two arms have the information n₁ and n₂. The difference of their estimates then has the information
I = n₁ n₂/(n₁ + n₂), and z = (m₁ − m₂) √I is normal with mean ±Δ √I and variance 1. An agent that does not
know the arms' common level can learn nothing more from its data than (n₁, n₂, z).
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from bib_jax.model.problem import Problem
from bib_jax.numerics.types import AnyArray, Elementwise

_Z_NODES = 72
_GAP_SPACING = 0.05
"""In the logarithm. A peak that lies between two gaps is then missed by about 0.05%."""
_STEP, _MOST_STEPS = 0.2, 128
"""At a fineness of 1, an action multiplies information by e^0.2, if so many steps reach the horizon."""


class Epochs(eqx.Module):
    """The `rounds` in each epoch, and the information that one `pull` gives there."""

    rounds: Array
    pull: Array

    @classmethod
    def of(cls, problem: Problem, times: AnyArray) -> Self:
        starts = jnp.concatenate([jnp.ones(1), times])
        return cls(
            jnp.diff(starts, append=problem.horizon + 1.0), jnp.asarray(problem.profile(starts)) ** -2.0
        )

    @property
    def edges(self) -> Array:
        """The information of both arms together as each epoch starts, and at the horizon."""
        return jnp.cumulative_sum(self.rounds * self.pull, include_initial=True)

    def information_after(self, rounds: float) -> Array:
        """That of both arms together, after the first `rounds` rounds."""
        before = jnp.cumsum(self.rounds) - self.rounds
        return jnp.sum(self.pull * jnp.clip(rounds - before, 0, self.rounds))

    def pull_at(self, total: Array) -> Array:
        """The information of the next pull, once both arms together have this `total`."""
        return self.pull[jnp.sum(total[..., None] >= self.edges[1:-1], axis=-1)]

    def rounds_for(self, more: Array, total: Array) -> Array:
        """The rounds that it takes to add `more` to that `total`. Rounds past the horizon do not count."""
        reached = jnp.clip(self.edges - total[..., None], 0, more[..., None])
        return jnp.sum(jnp.diff(reached) / self.pull, axis=-1)


class Grid(eqx.Module):
    """The values of z and of the gap. Doubling the `fineness` halves the error.

    Attributes:
        z: evenly spaced, and symmetric about 0.
        to_modes, from_modes: the change to the eigenvectors of the Ornstein–Uhlenbeck operator, and back.
        decays: that operator's eigenvalues, as positive numbers.
        parities: 1 for an even eigenvector, and −1 for an odd one.
        gaps: increasing, and evenly spaced in the logarithm.
        least_information: the least I that a table of costs needs to hold.
        steps: how many steps an arm's information takes from its first pull to the horizon.
    """

    z: AnyArray
    to_modes: AnyArray
    from_modes: AnyArray
    decays: AnyArray
    parities: AnyArray
    gaps: AnyArray
    least_information: float
    steps: int = eqx.field(static=True)
    fineness: float = eqx.field(static=True)

    @classmethod
    def of(cls, epochs: Epochs, largest_gap: float, fineness: float) -> Self:
        first, total = float(epochs.pull.min()), float(epochs.edges[-1])
        # The sizes are rounded up, so that similar problems share a compilation.
        steps = min(_rounded_up(np.log(2 * total / first) / _STEP, 16), _MOST_STEPS)
        span = np.log(2 * np.sqrt(total) * max(largest_gap, first**-0.5))
        gaps = largest_gap * np.exp(_GAP_SPACING * np.arange(1 - _rounded_up(span / _GAP_SPACING, 64), 1))
        # A false lead that is beyond this reach is too rare to matter, even if it lasts until the horizon.
        reach = max(np.sqrt(2 * np.log(float(epochs.rounds.sum()))) + 0.5, 4.5)
        nodes = _rounded_up(_Z_NODES * np.sqrt(fineness), 2)
        z = (2 * np.arange(nodes) + 1 - nodes) * reach / nodes
        to_modes, from_modes, decays, parities = _modes(z)
        return cls(
            z, to_modes, from_modes, decays, parities, gaps, first / 2, int(steps * fineness), fineness
        )

    def costs(self, prior: Array) -> Array:
        """The regret of a round on the first arm, times the chance of each z. It has a row for each I.

        √I is spaced like the gaps, so all rows share one list of the products Δ √I.
        """
        count = len(self.gaps)
        places = np.arange(2 * count - 1)
        shifts = self.gaps[0] * jnp.sqrt(self.least_information) * np.exp(_GAP_SPACING * places)
        weights = jnp.pad(prior * self.gaps / 2, count - 1)[places - np.arange(count)[:, None] + count - 1]
        return weights @ (norm.pdf(self.z + shifts[:, None]) * (self.z[1] - self.z[0]))

    def cost_at(self, costs: Array, information: Elementwise) -> Array:
        """That table at any I."""
        return between_rows(costs, jnp.log(information / self.least_information) / (2 * _GAP_SPACING))

    def earlier(self, modes: Array, growth: Elementwise) -> Array:
        """From a later value in the eigenvectors, the value at each z before I was multiplied by `growth`.

        Given the later z′, z is normal with mean z′/√growth and variance 1 − 1/growth, whatever the gap is.
        """
        return (modes * jnp.exp(-self.decays * jnp.log(growth)[..., None] / 2)) @ self.from_modes

    def mirrored(self, modes: Array, is_swapped: Array) -> Array:
        """The same value at −z, wherever the two arms have changed places."""
        return jnp.where(is_swapped[..., None], modes * self.parities, modes)


def joint_information(first: Elementwise, second: Elementwise) -> Elementwise:
    """I, from the information of each arm."""
    return 1 / (1 / first + 1 / second)


def between_rows(table: Array, place: Array) -> Array:
    """The rows of a table at real places, by linear interpolation."""
    place = jnp.clip(place, 0, len(table) - 1)
    row = jnp.minimum(place.astype(int), len(table) - 2)
    share = (place - row)[..., None]
    return (1 - share) * table[row] + share * table[row + 1]


def _modes(z: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of a walk between neighbouring nodes, which tends to the Ornstein–Uhlenbeck process."""
    root = np.exp(-(z**2) / 4)  # Dividing by the root of the normal density makes the operator symmetric.
    moves = (np.eye(len(z), k=1) + np.eye(len(z), k=-1)) / (z[1] - z[0]) ** 2
    operator, mirror = np.diag(moves @ root / root) - moves, np.eye(len(z))[::-1]
    # The mirror commutes with the operator. Adding it keeps even and odd vectors of equal decay apart.
    vectors = np.linalg.eigh(operator + mirror / np.pi)[1]
    decays, parities = (np.diag(vectors.T @ matrix @ vectors) for matrix in (operator, mirror))
    return vectors / root[:, None], vectors.T * root, decays, parities.round()


def _rounded_up(size: float, multiple: int) -> int:
    return multiple * int(np.ceil(size / multiple))
