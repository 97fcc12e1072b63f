"""Keeping compiled programs between commands."""

import contextlib
import re
from pathlib import Path

import platformdirs

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def use_compilation_cache() -> None:
    """Keep them in JAX_COMPILATION_CACHE_DIR, or in the user's cache."""
    import jax

    with contextlib.suppress(OSError, RuntimeError):  # With no home to write to, just compile.
        folder = Path(
            jax.config.values["jax_compilation_cache_dir"] or platformdirs.user_cache_dir("bib_jax")
        )
        folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def mend_cache(warning: str) -> bool:
    """If this is JAX's warning of a damaged entry, delete the entry. Returns whether that was done.

    A killed process can leave half an entry, which JAX never replaces. The warning names only the function,
    so all its entries go.
    """
    if not (found := _UNREADABLE.match(warning)):
        return False
    import jax

    entries = list(Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
