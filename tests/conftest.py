import gc
import importlib.metadata
import os
import signal
import tempfile

import pytest

if "BIB_JAX_TEST_CACHE" not in os.environ:
    # One compilation cache for this run's workers and subprocesses; it starts empty and is then deleted.
    _cache = tempfile.TemporaryDirectory()
    os.environ["BIB_JAX_TEST_CACHE"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
HURRIED = importlib.metadata.version("jaxlib").startswith("0.10.")
"""On the oldest JAX, XLA compiles with few optimisations. On the newest, it compiles as it does for users."""
if HURRIED:
    # Most of the tests' time is spent compiling. Host functions use these options too, which halve that.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
    )
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "false")
gc.set_threshold(100_000, 50, 100)  # Traced programs are millions of objects that stay.


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not {"test_manual.py", "optimization", "simulation"} & set(item.path.parts))


@pytest.fixture(autouse=True, scope="module")
def _programs_released():
    """JAX keeps all that it compiles, which over the whole suite is many gigabytes a worker."""
    import jax

    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def _unoptimised(request):
    """Outside the optimiser XLA compiles much and computes little. The kernel keeps its optimisations."""
    import jax

    jax.config.update(
        "jax_disable_most_optimizations", HURRIED and request.path.parent.name != "optimization"
    )


@pytest.fixture
def back_ends_trusted(monkeypatch):
    """Two thirds of a contract's check compares the back ends, as `tests/backends` does for all built-ins."""
    monkeypatch.setattr("bib_jax.testing.contract.check_backends", lambda experiment: None)


@pytest.fixture
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def compilations():
    """The names of the functions compiled during a test."""
    import jax

    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
