"""Conservative Bandits (Wu, Shariff, Lattimore and Szepesvári, 2016): bounds on regret.

Arm 0 is the default. `arms` counts it, so the paper's K is `arms` − 1.
"""

import bisect
import math
from typing import Any

import numpy as np

from bib_jax.inputs import checks, limits
from bib_jax.theory.radii import CONFIDENCES, confidence_function


def conservative_upper_bound(
    means: Any,
    allowed_loss: float,
    horizon: int,
    *,
    known_default: bool = True,
    delta: float | None = None,
    confidence: str = "default",
) -> float:
    """A bound on Conservative UCB's regret under 1-subgaussian noise. It holds with probability 1 − δ.

    With L = ψ(T) and a the allowed loss, it is

    Σ_{i>0} (4L/Δ_i + Δ_i) + 2(K+1)Δ₀/(aμ₀) + 8L/(aμ₀) Σ_{i>0} Δ₀/max{Δ_i, Δ₀ − Δ_i},

    plus 16L/Δ₀ + Δ₀ if the default's mean is unknown. The paper prints 6L and 7L for the 8L, but its proofs
    drop a factor.

    Args:
        means: in [0, 1], shape (arms,). Arm 0 is the default.
        allowed_loss: a, in (0, 1].
        horizon: T.
        known_default: whether the agent is told μ₀.
        delta: δ; by default 1/T.
        confidence: which ψ; see `confidence_function`.

    Examples:
        >>> bounds = [bib.theory.conservative_upper_bound([0.5, 0.6], a, 10**4) for a in (0.1, 0.5)]
        >>> bounds[1] < bounds[0]
        True

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorems 2 and 5.
    """
    means = checks.array("means", means, (1,), 0, 1)
    allowance, delta = _checked(len(means), allowed_loss, means[0] if len(means) else 1, horizon, delta)
    psi = confidence_function(
        horizon, len(means), delta, checks.choice("confidence", confidence, CONFIDENCES)
    )
    default_gap, gaps = means.max() - means[0], means.max() - means[1:]
    bound = np.sum(4 * psi / gaps[gaps > 0] + gaps[gaps > 0])
    if default_gap > 0:
        bound += (
            default_gap
            / allowance
            * (2 * len(means) + 8 * psi * np.sum(1 / np.maximum(gaps, default_gap - gaps)))
        )
        bound += 0 if known_default else 16 * psi / default_gap + default_gap
    return float(bound)


def safe_play_upper_bound(
    arms: int, allowed_loss: float, default_mean: float, horizon: int, *, delta: float | None = None
) -> float:
    """A bound on the regret of `SafePlay(Exp3IX())`. It holds with probability 1 − δ.

    It is t₀ + R̂_T. Here R̂_t = 7√(kt log k) log(4t²/δ) bounds the learner's regret on k = K + 1 arms, and
    t₀ = max{t : aμ₀t ≤ R̂_t + μ₀} is the last round in which the learner can be paused.

    Args:
        arms: K + 1, counting the default arm.
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, in (0, 1].
        horizon: T.
        delta: δ; by default 1/T.

    Examples:
        >>> bib.theory.safe_play_upper_bound(3, 0.5, 0.5, 10**12) < 10**10
        True

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorem 7.
    """
    allowance, delta = _checked(arms, allowed_loss, default_mean, horizon, delta)

    def learner(t: float) -> float:
        return 7 * np.sqrt(arms * t * np.log(arms)) * np.log(4 * t**2 / delta)

    unsafe = bisect.bisect(
        range(1, 2**62), False, key=lambda t: allowance * t > learner(float(t)) + default_mean
    )
    return float(unsafe + learner(float(horizon)))


def conservative_lower_bound(
    arms: int, allowed_loss: float, default_mean: float, horizon: int
) -> float | None:
    """The regret that any agent which keeps the constraint in expectation must have on some instance.

    It is max{K/((16e+8) a μ₀), √(KT/(16e+8))}.

    Args:
        arms: K + 1, counting the default arm.
        allowed_loss: a, in (0, 1].
        default_mean: μ₀, in (0, 1].
        horizon: T.

    Returns:
        The bound, or None unless min(μ₀, 1 − μ₀) ≥ max{1/(2√a), √(e + ½)} √(K/T), which the theorem needs.

    Examples:
        >>> print(f"{bib.theory.conservative_lower_bound(5, 0.1, 0.5, 10**4):.2f}")
        27.87

    References:
        Wu, Shariff, Lattimore and Szepesvári, *Conservative Bandits*, 2016, Theorem 9.
    """
    allowance, _ = _checked(arms, allowed_loss, default_mean, horizon, None)
    others, constant = arms - 1, 16 * math.e + 8
    needed = max(1 / (2 * np.sqrt(allowed_loss)), np.sqrt(math.e + 0.5)) * np.sqrt(others / horizon)
    if min(default_mean, 1 - default_mean) < needed:
        return None
    return float(max(others / (constant * allowance), np.sqrt(others * horizon / constant)))


def _checked(
    arms: int, allowed_loss: float, default_mean: float, horizon: int, delta: float | None
) -> tuple[float, float]:
    """a · μ₀, and δ."""
    checks.integer("arms", arms, 2, limits.MAX_ARMS)
    share = checks.number("allowed_loss", allowed_loss, 0, 1, above=True)
    default = checks.number("default_mean", default_mean, 0, 1, above=True)
    horizon = checks.horizon(horizon)
    return share * default, 1 / horizon if delta is None else checks.number("delta", delta, 0, 1, above=True)
