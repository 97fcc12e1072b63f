"""The minimax grid of the batched bandit, and its rate. M retrainings make M + 1 batches."""

import numpy as np

from bib_jax.model.plans import snapped
from bib_jax.numerics.types import PerRetraining, Scalar


def minimax_exponent(retrainings: int) -> float:
    """The least power of T at which a batched agent's worst case can grow: 1/(2 − 2^−M)."""
    return 1 / (2 - 0.5**retrainings)


def minimax_times(horizon: Scalar, retrainings: int) -> PerRetraining:
    """The times that reach that rate: t̃_j = 1 + T^((1 − 2^−j)/(1 − 2^−(M+1)))."""
    powers = (2 - 0.5 ** np.arange(retrainings)) * minimax_exponent(retrainings)
    return snapped(1 + horizon**powers)
