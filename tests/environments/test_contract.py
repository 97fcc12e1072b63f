import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.testing import check_environment
from tests.built_ins import ENVIRONMENTS
from tests.release import programs_3b8e664 as released

MEANS = [0.5, 0.6, 0.3]


@pytest.mark.crossing
@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=lambda one: type(one).__name__)
@pytest.mark.usefixtures("back_ends_trusted")
def test_built_in_environments_keep_the_contract(environment):
    check_environment(environment, choice=2 if environment.problem(1).separate else None)


class Louder(bib.ImprovableArms, bib.InformationClock):
    def deviation(self, last_retraining):
        return 3 * super().deviation(last_retraining)


class Unaveraged(bib.Stationary):
    def mean_of_rounds(self, state, context, arm, rounds, key):
        return self.step(state, context, arm, key)[1]


class Telltale(bib.Stationary):
    def step(self, state, context, arm, key):
        return state, bib.Feedback.full(arm, jnp.zeros(3))


class Impure(bib.Stationary):
    def step(self, state, context, arm, key):
        return state, bib.Feedback.bandit(arm, 3, jnp.asarray(GENERATOR.normal()))


class Unscaled(bib.Stationary):
    def scaled(self, gap_scale):
        return self


GENERATOR = np.random.default_rng(0)


@pytest.mark.crossing("contracts")
@pytest.mark.parametrize(
    ("kind", "clause"),
    [
        (Louder, "as InformationClock promises"),
        (Unaveraged, "as ManyRounds promises"),
        (Telltale, "must be 'bandit' feedback"),
        (Impure, "jit must equal eager"),
        (Unscaled, "scaled must multiply"),
    ],
)
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_broken_environment_is_told_what_it_breaks(kind, clause):
    with pytest.raises(AssertionError, match=clause):
        check_environment(kind(MEANS))


class Walking(released.Walking):
    model: str = eqx.field(static=True, default="unknown")

    def problem(self, horizon):
        return bib.Problem(2, horizon, self.model)


def test_an_environment_promises_fixed_gaps_only_by_saying_so():
    agent = bib.ConservativeUCB(0.1, 0.5)
    with pytest.raises(ValueError, match=r"does not promise that.*model='stationary'"):
        bib.simulate(released.Walking(), agent, horizon=10, runs=1)
    assert bib.simulate(Walking(drift=0.0, model="stationary"), agent, horizon=10, runs=1).pulls.sum() == 10


@pytest.mark.crossing("contracts")
@pytest.mark.usefixtures("back_ends_trusted")
def test_a_false_promise_of_fixed_gaps_is_caught():
    with pytest.raises(AssertionError, match="gaps must stay the same"):
        bib.testing.check_environment(Walking(drift=1e-4, model="stationary"))
    bib.testing.check_environment(Walking(drift=0.0, model="stationary"))


@pytest.mark.quick
@pytest.mark.parametrize("name", [{"model": "movng"}, {"feedback": "ful"}, {"noise": "Bernouli"}], ids=repr)
def test_a_misspelt_name_in_a_problem_is_refused(name):
    with pytest.raises(ValueError, match="did you mean"):
        bib.Problem(2, 100, **name)
