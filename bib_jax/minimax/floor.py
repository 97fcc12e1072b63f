"""The best possible, as a floor under the worst case of the agents that it bounds."""

from bib_jax.minimax.best import BestPossible, best_possible, why_not_covered
from bib_jax.model.combinations import layers
from bib_jax.simulation.experiment import Experiment


def check_has_floor(case: Experiment) -> None:
    """Raise a ValueError if this experiment's worst case could lie below the best possible."""
    name, traits = type(case.agent).__name__, case.agent.traits
    if traits.favours_an_arm:
        *_, name = (type(one).__name__ for one in layers(case.agent) if one.traits.favours_an_arm)
        reason = f"{name} favours an arm or is told a mean, and the worst case never changes the best arm"
    elif traits.can_stop:
        reason = f"{name} may stop before the horizon"
    elif case.rule is not None or not traits.waits_for_plan:
        reason = f"{type(case.rule or case.agent).__name__} picks its retraining times during a run"
    elif not (reason := why_not_covered(case.environment, case.horizon) or ""):
        return
    raise ValueError(f"the best possible is no floor here, since {reason}; leave out `floor`")


def floor_under(case: Experiment) -> BestPossible:
    """Over all schedules of this length, for agents that learn as often as this one does."""
    batched = case.agent.traits.batched
    retrainings = len(case.times) if batched or case.problem.improves else 0
    return best_possible(case.environment, horizon=case.horizon, retrainings=retrainings, batched=batched)
