"""Statistical comparisons, for capabilities that promise the law of single rounds but not their draws."""

import numpy as np
from scipy import stats

from bib_jax.simulation.experiment import Experiment
from bib_jax.testing.contract import simulated

RUNS = 2048
FALSE_ALARM = 1e-5


def assert_same_law(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> None:
    """A Kolmogorov-Smirnov test of each named sample. True claims fail it about once in 10⁵ times."""
    for name in first:
        # Values that differ only by float32's rounding count as equal.
        pooled = np.concatenate([first[name], second[name]]).astype(float)
        assert np.isfinite(pooled).all(), f"{name} is not finite"
        order = np.argsort(pooled)
        ranks = np.empty(len(pooled))
        ranks[order] = np.cumsum(np.diff(pooled[order], prepend=-np.inf) > 2e-6 * np.abs(pooled[order]))
        p_value = stats.ks_2samp(*np.split(ranks, [len(first[name])]), method="asymp").pvalue
        assert p_value > FALSE_ALARM / len(first), (
            f"{name} is {first[name].mean():.5g} ± {first[name].std():.3g} round by round, "
            f"but {second[name].mean():.5g} ± {second[name].std():.3g} otherwise"
        )


def assert_leaps_equal_steps(experiment: Experiment) -> None:
    """Compare the two engines' regret curves, pulls and retraining times."""

    def samples(engine: str, seed: int) -> dict[str, np.ndarray]:
        result = simulated(experiment, engine, RUNS, seed=seed, checkpoints=4)
        curves = zip(result.checkpoints, result.regret_curve.T, strict=True)
        return (
            {f"the number of pulls of arm {arm}": pulls for arm, pulls in enumerate(result.pulls.T)}
            | {f"the time of retraining {j}": times for j, times in enumerate(result.retrain_times.T, 1)}
            | {f"the regret by round {round}": regrets for round, regrets in curves}
        )

    assert_same_law(samples("step", 0), samples("leap", 1))
