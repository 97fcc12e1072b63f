"""LinUCB on a table and on linear arms, beside the best Numba loop and scan, and MABWiser."""

import functools

import numpy as np

import bib_jax as bib
from benchmarks import scans
from benchmarks.measure import Goal, Versus, in_new_process, race, timed
from benchmarks.steps import check_same_regret

HORIZON, RUNS, TIMES = 2000, 288, (100, 300, 900)
CASES = [(d, arms, times) for d, arms in ((10, 7), (20, 20)) for times in ((), TIMES)]


def made_up_table(d, arms, rows=40_000):
    generator = np.random.default_rng(0)
    table = generator.normal(size=(rows, d))
    return table, (table @ generator.normal(size=(d, arms))).argmax(axis=1)


def one_case(d, arms, times):
    """Nanoseconds a round for each contender."""
    from benchmarks import numba_linear

    if d == arms:
        environment, table = bib.LinearArms(np.eye(d)[0], arms), None
        numba = functools.partial(numba_linear.on_linear_arms, d, arms)
    else:
        environment = bib.ClassificationArms(*(table := made_up_table(d, arms)), "random", prepare=False)
        numba = functools.partial(numba_linear.on_a_table, *table)
    agent = bib.Batched(bib.LinUCB()) if times else bib.LinUCB()
    results = race(
        {
            "simulate": lambda: bib.simulate(environment, agent, times, horizon=HORIZON, runs=RUNS).regret,
            "vector Numba": lambda: numba(HORIZON, RUNS, times),
            "tuned scan": lambda: np.asarray(scans.lin_ucb(table, (d, arms, times), (HORIZON, RUNS))),
        },
        repeats=2,
    )
    check_same_regret({who: regrets for who, (_, _, regrets) in results.items()})
    return {who: best / (HORIZON * RUNS) * 1e9 for who, (_, best, _) in results.items()}


def mabwiser_round(rounds=300):
    """Its seconds for a round on the table, learning in each."""
    from mabwiser.mab import MAB, LearningPolicy

    table, labels = made_up_table(10, 7)
    agent = MAB(list(range(7)), LearningPolicy.LinUCB())
    agent.fit(list(range(7)), (labels[:7] == range(7)).astype(float), table[:7])

    def play():
        for row in range(7, 7 + rounds):
            arm = agent.predict(table[[row]])
            agent.partial_fit([arm], [float(arm == labels[row])], table[[row]])

    return timed(play)[0] / rounds


def shuffled_over_random(agent):
    """On a table of 10⁶ rows by 100. UCB reads no features, so for it the choice of a row weighs most."""
    features, labels = made_up_table(100, 3, 10**6)
    random = bib.ClassificationArms(features, labels, "random", prepare=False)
    shuffled = bib.ClassificationArms(random.features, labels, prepare=False)
    agent, horizon = (bib.UCB(), 10**6) if agent == "UCB" else (bib.Batched(bib.LinUCB(0)), 10**4)
    run = functools.partial(bib.simulate, agent=agent, schedule=TIMES, horizon=horizon, runs=64)
    results = race(
        {"shuffled": lambda: run(shuffled).regret, "random": lambda: run(random).regret}, repeats=3
    )
    return results["shuffled"][1] / results["random"][1]


def rows():
    for d, arms, times in CASES:
        nanoseconds = in_new_process("linear", f"one_case{d, arms, times}", cores=1)
        seconds = {who: time / 1e9 for who, time in nanoseconds.items()}
        ours, workload = seconds.pop("simulate"), f"{'batched ' if times else ''}LinUCB, d = {d}, {arms} arms"
        yield Versus(workload, "round", ours, seconds, 1 if (d, times) == (10, TIMES) else 1.5)
        if (d, arms, times) == CASES[0]:
            mabwiser = in_new_process("linear", "mabwiser_round()", cores=1)
            yield Goal("speed of LinUCB ÷ MABWiser's", mabwiser / ours, 1)
    for agent, title in {"ridge": "a batched ridge model", "UCB": "UCB"}.items():
        slowdown = in_new_process("linear", f"shuffled_over_random({agent!r})", cores=1)
        yield Goal(
            f"speed on shuffled rows ÷ speed on rows drawn with replacement, for {title}", 1 / slowdown, 0.83
        )
