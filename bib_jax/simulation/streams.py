"""From a seed to keys. Noise is a function of (seed, run, stream, position), and of nothing else.

So a run does not depend on its batch, and two agents that are given one seed meet the same noise.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bib_jax.inputs import checks
from bib_jax.numerics import random
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.types import Key


class Stream(enum.IntEnum):
    """The independent sources of randomness in one run. Each has a key for every epoch, round or leap."""

    ENVIRONMENT_EPOCH = 0
    ENVIRONMENT_ROUND = 1
    AGENT_EPOCH = 2
    AGENT_ROUND = 3
    LEAP = 4
    RULE_EPOCH = 5
    FEATURES = 6
    CHOICE = 7


def stream_starts(key: Key) -> random.Words:
    """Where each of a run's streams starts. In two arrays, since XLA compiles the cipher anew for each."""
    return random.threefry(random.words_of(key), np.uint32(0), lax.iota(np.uint32, len(Stream)))


def run_key(seed: int, run: int | Array) -> Key:
    """The key that `simulate` gives to one of its runs. Pass it to `rollout` to replay that run.

    Args:
        seed: the seed that was given to `simulate`.
        run: the run's number, from 0. It may be traced.

    Examples:
        >>> environment = bib.Stationary([0.5, 0.4, 0.3])
        >>> many = bib.simulate(environment, bib.UCB(), horizon=100, runs=8, seed=3)
        >>> one = bib.rollout(environment, bib.UCB(), None, 100, bib.run_key(3, 5))
        >>> one.pulls.tolist() == many.pulls[5].tolist()
        True
    """
    seed = checks.seed(seed)
    if is_traced(run):
        return random.fold(random.key_from(tuple(seed_words(seed))), run)
    words = np.concatenate(run_words(seed, np.array([checks.integer("run", run, 0, 2**32 - 1)])))
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def run_words(seed: int, runs: np.ndarray) -> random.Words:
    """The words of `run_key` for many runs, on the host."""
    high, low = seed_words(seed)[:, None]
    return random.threefry((high, low), np.uint32(0), runs.astype(np.uint32))


def derived_seed(seed: int, *purpose: int) -> int:
    """A seed whose runs are independent of `seed`'s, and of those for any other purpose."""
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1, np.uint64)[0])


def seed_words(seed: int) -> np.ndarray:
    """The two words from which the keys of all its runs are made."""
    return np.array(divmod(seed, 2**32), np.uint32)
