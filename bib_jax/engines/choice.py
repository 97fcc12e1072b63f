"""Which engine runs a setup."""

import dataclasses
from collections.abc import Sequence

from bib_jax.agents.elimination import SuccessiveElimination
from bib_jax.engines.batch import Engine, local_devices
from bib_jax.engines.clock import why_no_clock
from bib_jax.engines.fused import FusedEngine
from bib_jax.engines.leap import LeapEngine
from bib_jax.engines.request import Request
from bib_jax.engines.setup import Setup, needs_double
from bib_jax.engines.step import StepEngine

_LEAP_FROM_ROUNDS_PER_ARM = 2_000


def make_engine(request: Request) -> Engine:
    """The named engine, for this machine's devices."""
    platform = local_devices()[0].platform
    if request.engine == "leap":
        return LeapEngine(platform, float(request.tolerance))
    kind = FusedEngine if request.engine == "fused" else StepEngine
    return kind(platform, request.reward, request.safety)


def choose_engine(request: Request, cases: Sequence[tuple[Setup, int]]) -> Engine:
    """One engine for all these setups and horizons, so that their runs are paired."""
    name = request.engine
    if name in ("auto", "leap"):
        reason = next(filter(None, (_why_no_leaps(request, *case) for case in cases)), None)
        if reason and name == "leap":
            raise ValueError(f"engine='leap' cannot run this: {reason}; use engine='step'")
        if name == "auto":
            long = (horizon >= _LEAP_FROM_ROUNDS_PER_ARM * setup.arms for setup, horizon in cases)
            name = "leap" if not reason and any(long) else "step"
    engine = make_engine(dataclasses.replace(request, engine=name))
    if isinstance(engine, FusedEngine):
        engine.check(cases)
    return engine


def in_double(engine: Engine, setup: Setup, horizon: int) -> bool:
    """Whether the engine runs this setup in float64."""
    return engine.name == "leap" or needs_double(setup.environment, horizon)


def _why_no_leaps(request: Request, setup: Setup, horizon: int) -> str | None:
    if request.reward or request.safety:
        return "it never sees single rounds, so it measures neither safety nor the realised reward"
    return why_no_clock(setup.environment, setup.agent, horizon, (SuccessiveElimination,))
