import ast

import pytest

import bib_jax as bib
from tests.helpers import ROOT, python

pytestmark = pytest.mark.quick

LAYERS = [
    ["core"],
    ["theory", "files"],
    ["environments", "agents", "schedules"],
    ["engines"],
    ["optimization"],
    ["sweeps", "planning"],
    ["plots", "testing"],
    ["cli"],
    ["__init__", "__main__"],
]
# A released name is kept for good: this list may only grow.
PUBLIC = {
    bib: """
        Agent BudgetFirst ClosedFormSchedule ConservativeGuard ConservativeUCB Context DecreasingBiases
        EarliestSchedule Environment Exp3IX Feedback FlooredPowerLaw FollowTheLeader GeometricSchedule
        ImprovableArms KLUCB NormalPrior OptimizedSchedule PowerLaw Prior Problem Profile Restart
        RewardTable SafePlay SampleMeans Schedule SimulationResult Stationary SuccessiveElimination
        TabulatedProfile ThompsonSampling UCB UnbalancedMOSS UniformPrior UniformSchedule
        WeightedEstimator add_at argmax compare expected_regret fit_profile load measure_rate normal
        optimize_schedule plots regret_landscape rollout run_key simulate smoothed_regret summarize
        sweep testing theory uniform value_at value_of_retraining worst_case_regret""",
    bib.theory: """
        bound_minimizer bound_objective closed_form_times confidence_function conservative_lower_bound
        conservative_upper_bound critical_increment elimination_upper_bound hard_instances leader_upper_bound
        lower_bound noise_constant regret_exponent safe_play_upper_bound""",
    bib.plots: """
        budget_paths gain heat_map landscape learning_curve rates regret_curves response safety_cost
        timeline""",
    bib.testing: "check_agent",
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names_are_these_and_each_is_documented(module):
    assert sorted(module.__all__) == sorted(PUBLIC[module].split())
    for name in module.__all__:
        documentation = getattr(module, name).__doc__
        assert documentation, name
        assert not documentation.startswith(f"{name}("), name


def test_a_module_imports_only_from_the_layers_before_its_own():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "bib_jax").rglob("*.py"):
        own = path.relative_to(ROOT / "bib_jax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bib_jax"):
                for used in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert used in (own, "__version__") or depth[used] < depth[own], f"{path} imports {used}"


def test_importing_is_lazy_and_changes_no_jax_setting():
    code = """
import sys, bib_jax
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
bib_jax.simulate, bib_jax.optimize_schedule
assert not {"pandas", "matplotlib", "pyarrow"} & set(sys.modules)
from bib_jax import *
print(all(jax.config.values[name] == value for name, value in before.items()))
"""
    assert python(code, check=True).stdout.strip() == "True"
