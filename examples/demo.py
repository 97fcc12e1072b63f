"""The paper's agent and schedule beside the best here: each one's worst case, and its regret at every gap."""

import math

import pandas as pd
from matplotlib.figure import Figure

import bib_jax as bib

HORIZON, RETRAININGS = 20_000, 3
environment = bib.ImprovableArms([1, 0, 0, 0, 0], sigma=1.0, alpha=0.5)
closed_form = bib.ClosedFormSchedule(RETRAININGS).times(environment, HORIZON)
# Weighted MOSS has no formula for its regret, so its search simulates. A short one is enough here.
agents = {
    "Successive elimination": (bib.SuccessiveElimination(), {}),
    "Weighted MOSS": (bib.WeightedMOSS(), {"steps": 15, "starts": 1, "samples": 32}),
}

print(f"Five improvable arms, {HORIZON:,} rounds and {RETRAININGS} retrainings.\n")
print(f"{'agent':24}{'schedule':13}{'retrains at':19}worst-case regret, over gaps up to 1", flush=True)
scans = []
for name, (agent, effort) in agents.items():
    best = bib.optimize_schedule(
        environment, agent, retrainings=RETRAININGS, horizon=HORIZON, runs=0, **effort
    )
    for schedule, times in {"closed form": closed_form, "optimised": best.times}.items():
        worst = bib.worst_case_regret(environment, agent, times, horizon=HORIZON)
        rounds = ", ".join(str(math.ceil(time)) for time in times)
        print(f"{name:24}{schedule:13}{rounds:19}{worst.regret:,.1f} ± {worst.stderr:.1f}", flush=True)
        scan = bib.regret_by_gap(environment, agent, {schedule: times}, horizon=HORIZON, runs=512)
        scans.append(scan.assign(agent=name)[["agent", *scan]])

ax = Figure(figsize=(8, 3.8), layout="constrained").subplots()
labels = {"Successive elimination": "The paper's agent", "closed form": "the paper's schedule"}
bib.plots.gap_scales(pd.concat(scans), labels=labels | {"optimised": "optimised schedule"}, ax=ax)
ax.set(xlabel="gap between the best arm and the others", ylabel="regret; a marker is the worst case")
ax.set(xlim=(2e-4, 1.2), ylim=(10, 2500))
ax.yaxis.set_major_formatter("{x:,g}")
ax.figure.savefig("demo.png", dpi=150)
print("\nThe first row is the paper's algorithm. Figure: demo.png")
