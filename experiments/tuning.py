"""What `tune` costs against a grid, whether its answer is safe, and how robust a schedule can be."""

import time
import warnings
from unittest import mock

import numpy as np
from scipy.interpolate import RBFInterpolator

import bib_jax as bib
from bib_jax.analysis import scoring
from bib_jax.plots import style
from experiments import pages

ONE_BEST = [1, 0, 0, 0, 0]
ALPHAS = [0.25, 0.5, 0.75, 1.0]
HORIZON, TRIES, ACCURACY = 300, 20, 1.02
CASES = {
    "weighted MOSS's `bonus`": (
        bib.ImprovableArms(bib.UniformPrior(3), alpha=1, increments=0.05),
        bib.WeightedMOSS,
        {"agent.bonus": (0.25, 8)},
    ),
    "restarted UCB's `noise_scale`": (
        bib.ImprovableArms([0.5, 0.3, 0.3], alpha=1),
        lambda scale=1.0: bib.Restart(bib.UCB(noise_scale=scale)),
        {"agent.inner.noise_scale": (0.01, 3)},
    ),
}
LATTICE, WINDOW, TABLE_RUNS = 97, 12, 8192


def regrets(environment, agent, retraining):
    return bib.simulate(environment, agent, [retraining], horizon=HORIZON, runs=TABLE_RUNS, seed=1).regret


def searches(environment, make, tune):
    """Each seed's tuned time and number, and the runs that one search simulates, its judging included."""
    with mock.patch.object(scoring, "execute", wraps=scoring.execute) as execute:
        task = {"retrainings": 1, "horizon": HORIZON, "objective": "instance", "tune": tune}
        found = [bib.optimize_schedule(environment, make(), seed=seed, **task) for seed in range(TRIES)]
    runs = sum(len(call.args[0].run) for call in execute.call_args_list) / TRIES
    return [(best.times[0], *best.tuned.values()) for best in found], runs


def window_round(centre, bounds):
    """The times and the numbers of a fine lattice, near the optimum. Only these are simulated. A grid pays
    for its other points too, but they are taken never to win."""
    axes = [np.geomspace(1, HORIZON, LATTICE), np.geomspace(*bounds, LATTICE)]
    nearest = [np.abs(np.log(axis / value)).argmin() for axis, value in zip(axes, centre, strict=True)]
    times, numbers = (axis[at - WINDOW : at + WINDOW + 1] for axis, at in zip(axes, nearest, strict=True))
    return np.stack(np.meshgrid(times.round(), numbers, indexing="ij"), axis=-1)


def ratio_to_the_best(window, means):
    """As a function of (time, number), from a quartic through the means. The least of hundreds of noisy
    means would itself be too low. Beyond the window it is infinite."""
    points = np.log(window).reshape(-1, 2)
    surface = RBFInterpolator(points, np.log(means).ravel(), smoothing=1e12, degree=4)
    least = surface(points).min()

    def ratio(candidates):
        flat = np.log(candidates).reshape(-1, 2)
        inside = ((flat >= points.min(axis=0)) & (flat <= points.max(axis=0))).all(axis=1)
        return np.where(inside, np.exp(surface(flat) - least), np.inf).reshape(np.shape(candidates)[:-1])

    return ratio


def cheapest_grid(table, ratios):
    """The fewest runs, and the side, of a grid that is accurate nine times in ten, wherever it falls."""
    generator = np.random.default_rng(0)

    def accurate(stride, runs):
        (row, column), first = generator.integers(stride, size=2), generator.integers(TABLE_RUNS - runs + 1)
        seen = table[row::stride, column::stride, first : first + runs].mean(axis=-1)
        return ratios[row::stride, column::stride].flat[seen.argmin()] <= ACCURACY

    designs = [(stride, round(2 ** (power / 2))) for stride in range(2, 13) for power in range(10, 27)]
    for stride, runs in sorted(designs, key=lambda design: design[1] / design[0] ** 2):
        if np.mean([accurate(stride, runs) for _ in range(200)]) >= 0.9:
            return (LATTICE / stride) ** 2 * runs, round(LATTICE / stride)
    raise RuntimeError("no grid was accurate enough")


def tuning():
    rows = []
    for name, (environment, make, tune) in CASES.items():
        found, runs = searches(environment, make, tune)
        window = window_round(np.median(found, axis=0), *tune.values())
        table = np.array([[regrets(environment, make(one), at) for at, one in row] for row in window], "f4")
        ratio = ratio_to_the_best(window, table.mean(axis=-1))
        grid_runs, side = cheapest_grid(table, ratio(window))
        rows.append(
            {
                "tuned with one time": name,
                "searches within 2%": f"{(ratio(found) <= ACCURACY).sum()} of {TRIES}",
                "median excess": f"{np.median(ratio(found)) - 1:.1%}",
                "runs in a search": f"{runs:,.0f}",
                "runs in the cheapest grid": f"{grid_runs:,.0f} ({side} × {side})",
                "grid's runs ÷ search's": f"{grid_runs / runs:.1f}",
            }
        )
    pages.insert("tuning", pages.table(rows))


def rare_runs():
    environment, given = bib.ImprovableArms(ONE_BEST), bib.Hold(bib.WeightedMOSS())
    task = {"retrainings": 3, "horizon": 10**6}
    best = bib.optimize_schedule(environment, given, tune={"agent.inner.bonus": (0.25, 8)}, **task)
    agents, rows = {"tuned": best.agent, "default": given, "rash": bib.Hold(bib.WeightedMOSS(0.5))}, []
    for name, agent in agents.items():
        means, medians = [], []
        for scale in np.geomspace(1e-4, 1, 17):
            instance = bib.ImprovableArms(scale * np.array(ONE_BEST))
            result = bib.simulate(instance, agent, best, horizon=10**6, runs=20_000, seed=1)
            means.append({"regret": result.mean, "stderr": result.stderr, "largest": result.regret.max()})
            medians.append(np.median(result.regret))
        rows.append(
            {
                "bonus": f"{agent.inner.bonus:.3g} ({name})",
                "worst mean": pages.with_error(max(means, key=lambda row: row["regret"])),
                "worst median": f"{max(medians):.0f}",
                "costliest run": f"{max(row['largest'] for row in means):,.0f}",
            }
        )
    pages.insert(
        "rare runs",
        f"{pages.table(rows)}\n\nAll three retrain at the tuned times, {pages.rounds(best.times)}.",
    )


def training():
    example = {"bib": bib}
    exec(pages.example("bib.train_agent(coins").split("trained =")[0], example)
    began = time.process_time()
    trained = bib.train_agent(example["coins"], example["agent"], horizon=60)
    seconds, rows = time.process_time() - began, []
    for name, agent in (
        ("the trained network", trained.agent),
        ("Thompson sampling", bib.ThompsonSampling()),
    ):
        result = bib.simulate(example["coins"], agent, horizon=60, runs=10**6)
        regret = f"{result.mean:.3f} ± {result.stderr:.3f}"
        rows.append(
            {
                "agent": name,
                "regret on 10⁶ runs": regret,
                "excess over the optimum": f"{result.mean / 1.4377 - 1:+.1%}",
            }
        )
    pages.insert(
        "training",
        f"{pages.table(rows)}\n\nTraining took {seconds:.0f} s of processor time, compiling included.",
    )


def stopping():
    with pages.figure("stopping", 1) as (ax,):
        code = pages.example("class FindTheBest")
        exec(code.replace('"stop_round")', '"stop_round", ax=ax)'), {"ax": ax})


def robust():
    environment, agent = bib.ImprovableArms(ONE_BEST, feedback="full"), bib.FollowTheLeader()
    task, alphas = {"retrainings": 3, "horizon": 10**6}, np.linspace(0.25, 1, 13)
    best = bib.optimize_schedule(environment, agent, robust_to={"environment.alpha": ALPHAS}, **task)
    schedules = {"robust": best, "closed form for α = 0.5": bib.ClosedFormSchedule(3, alpha=0.5)}
    with warnings.catch_warnings(action="ignore"):
        table = bib.compare(
            environment, agent, schedules=schedules, over={"environment.alpha": alphas}, **task
        )
    regret = table.pivot(index="environment.alpha", columns="schedule", values="regret")
    looks = style.looks(["robust", "closed form for α = 0.5", "geometric"])
    with pages.figure("robust", 2) as (left, right):
        for name, look in looks.items():
            left.plot(alphas, regret[name], label=name, **look)
            right.plot(alphas, regret[name] / regret["optimized"], **look)
        left.plot(alphas, regret["optimized"], "k:", label="the best for each α")
        style.axes(left, "true α", "worst-case regret, gaps up to 1", yscale="log")
        style.axes(right, "true α", "regret over the best for that α")
        left.legend(frameon=False)
