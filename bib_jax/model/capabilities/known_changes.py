"""The capability of an environment to say in which rounds it changes abruptly."""

import abc

import equinox as eqx

from bib_jax.numerics.types import AnyArray


class KnownChanges(eqx.Module):
    """A capability of environments: they name the rounds in which they change abruptly.

    `optimize_schedule` then tries retraining in those rounds. Without them it can miss two changes that are
    close together, where retraining at either one alone gains nothing. Agents are not told the rounds.

    Examples:
        >>> bib.PiecewiseArms([[1, 0], [0, 1], [1, 0]], changes=[700, 750]).change_rounds().tolist()
        [700, 750]
    """

    @abc.abstractmethod
    def change_rounds(self) -> AnyArray:
        """The first round after each change."""
