"""Requests that cannot finish are refused at once, or say how long they will take."""

import json
import re
import types
import warnings

import jax
import pytest

import bib_jax as bib
from bib_jax.simulation import progress as module
from bib_jax.simulation.progress import duration, progress
from tests.helpers import python

TOO_LARGE = [
    "simulate(E, U, horizon=10, runs=10**9)",
    "simulate(E, U, horizon=10**6, runs=10**6, checkpoints=10_000)",
    "simulate(E, U, horizon=10, runs=7 * 10**7)",  # Only the cap rules this one out.
    "worst_case_regret(E, U, horizon=10, runs=10**9)",
    "worst_case_regret(WIDE, S, horizon=10**9, runs=10**6)",
    "measure_rate(E, S, retrainings=3, runs=10**9)",
    "regret_landscape(E, S, retrainings=2, horizon=10**6, runs=10**8)",
    "optimize_schedule(E, S, retrainings=3, horizon=10**6, runs=10**9)",
    "optimize_schedule(E, S, retrainings=3, horizon=10**6, samples=10**6)",
    "optimize_schedule(E, U, retrainings=3, horizon=100, samples=10**6)",
    "optimize_schedule(E, S, retrainings=1000, horizon=10**6, steps=10**6, objective='bound')",
    "compare(E, S, retrainings=3, horizon=10**6, runs=10**9)",
    "compare(E, S, retrainings=3, horizon=10**6, runs=10**5, checkpoints=10_000)",
    "value_of_retraining(E, S, retrainings=3, horizon=10**6, runs=10**9)",
    "expected_regret(WIDE, S, [10], 10**6, samples=10**6)",
    "smoothed_regret(WIDE, U, [10], 100, None, samples=10**7)",
]
UNDER_A_CAP = """
import json, resource, time
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))
import bib_jax as bib
from benchmarks.measure import peak_mebibytes
E, WIDE = bib.ImprovableArms([1, 0, 0]), bib.ImprovableArms(range(10_000))
U, S = bib.UCB(), bib.SuccessiveElimination("tight")
for call in {calls}:
    began = time.process_time()
    try:
        eval("bib." + call)
    except ValueError as error:
        print(json.dumps([call, str(error), time.process_time() - began, peak_mebibytes()]))
"""


def test_each_refusal_comes_within_five_seconds_and_a_gigabyte_under_a_cap():
    lines = python(UNDER_A_CAP.format(calls=TOO_LARGE), check=True, timeout=120).stdout.splitlines()
    assert [json.loads(line)[0] for line in lines] == TOO_LARGE
    for call, message, seconds, mebibytes in map(json.loads, lines):
        assert re.search(r"would need about [\d,.]+ GiB.* to fit in memory; ask for fewer", message), call
        assert seconds < 5, call
        assert mebibytes < 950, call


E, U = bib.ImprovableArms([1, 0, 0]), bib.UCB()
ENDLESS = {
    "simulate": lambda: bib.simulate(E, U, [10], horizon=10**12, runs=1),
    "worst_case_regret": lambda: bib.worst_case_regret(E, U, [10], horizon=10**12),
    "measure_rate": lambda: bib.measure_rate(E, U, retrainings=1),
    "regret_landscape": lambda: bib.regret_landscape(E, U, retrainings=1, horizon=10**12),
    "compare": lambda: bib.compare(E, U, retrainings=1, horizon=10**12),
    "optimize_schedule": lambda: bib.optimize_schedule(
        E, U, retrainings=1, horizon=10, objective="bound", steps=10**6
    ),
}


@pytest.mark.crossing
@pytest.mark.parametrize("name", ENDLESS)
def test_long_work_says_how_long_it_will_take(name, monkeypatch):
    monkeypatch.setattr(module, "_EVIDENCE_SECONDS", 0.1)
    monkeypatch.setattr(module, "LONG_SECONDS", 10)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"will take about \d"):
        ENDLESS[name]()


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


def test_the_forecast_is_for_the_whole_and_is_told_once(clock):
    with warnings.catch_warnings(record=True, action="always") as told, progress("Working", 10) as whole:
        for _ in range(2):
            with whole.part(), progress("A piece", 1000) as piece:
                for done in range(1, 1001):
                    clock.now += 1
                    piece(done)
                    assert len(told) == (clock.now >= 2)
    assert str(told[0].message) == "working will take about 2.8 hours at this pace"


def test_compiling_is_not_taken_for_the_pace(clock):
    with warnings.catch_warnings(action="error"), progress("Working", 100) as work:
        clock.now += 60
        jax.jit(lambda x: x + 1)(0)
        clock.now += 3
        work(1)
    assert work.seconds_left == pytest.approx(297)


@pytest.mark.parametrize(("seconds", "spent"), [(1000, 2), (1, 1)])
def test_a_forecast_stops_long_work_once_its_pace_is_known(clock, seconds, spent):
    def work():
        with progress("Working", seconds) as report:
            for done in range(seconds):
                clock.now += 1
                report(done + 1)

    with warnings.catch_warnings(action="error"):
        assert module.forecast(work) == pytest.approx((0, seconds))
    assert clock.now == spent


def test_durations_have_two_digits_and_a_fitting_unit():
    assert [duration(seconds) for seconds in (0.234, 100, 754, 9000, 4e10)] == [
        "0.23 seconds",
        "100 seconds",
        "13 minutes",
        "2.5 hours",
        "1,300 years",
    ]
