"""The choice between the two back ends: `kernel`, compiled through LLVM, and `xla`, a plain `vmap`."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from bib_jax.backends.compiling import full_precision_products
from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel import gpu
from bib_jax.backends.kernel.call import Kernel
from bib_jax.backends.trust import why_not_trusted

BACKENDS = ("auto", "kernel", "xla")


class Choice(eqx.Module):
    """The back end that ran, and why. It holds no array, so a function under `jit` can return it."""

    name: str = eqx.field(static=True)
    reason: str = eqx.field(static=True)


@dataclasses.dataclass(frozen=True)
class Backend:
    """One of `BACKENDS`, on a `platform` such as `"cpu"` or `"gpu"`. It is hashable, for use with `jit`."""

    name: str
    platform: str

    @full_precision_products()
    def map(self, function: Callable[[Any, Any], Any], shared: Any, own: Any) -> tuple[Any, Choice]:
        """`function(shared, own)` for each run. `own` and the results have runs on their last axis.

        Raises:
            UnsupportedError: if the kernel was insisted on, and cannot run this.
        """

        def in_xla() -> Any:
            return jax.vmap(function, (None, -1), -1)(shared, own)

        if self.name == "xla":
            return in_xla(), Choice("xla", "it was asked for")
        return self.kernel_or(in_xla, function, shared, own)

    def kernel_or(
        self, in_xla: Callable[[], Any], function: Callable[[Any, Any], Any], shared: Any, own: Any
    ) -> tuple[Any, Choice]:
        """As `map`, with the results of `in_xla` wherever the kernel has none."""
        try:
            if doubt := why_not_trusted(self.platform):
                raise UnsupportedError(doubt)
            results = Kernel(function, shared, own).run(self.platform)
            return results, Choice(
                "kernel", "it was asked for" if self.name == "kernel" else "it is the default"
            )
        except UnsupportedError as error:
            reason, failed = f"the kernel does not support {error}", False
            if self.name == "kernel":
                raise UnsupportedError(f"{reason}; by default, XLA runs what it cannot") from None
        except Exception as error:
            reason, failed = describe_failure(error), True
            if self.name == "kernel":
                raise
        results = in_xla()  # If the function itself is at fault, this raises its error.
        return results, warn_of_failure(reason) if failed else Choice("xla", reason)

    def scratch_bytes(self, function: Callable[[Any, Any], Any], shared: Any, own: Any) -> int:
        """The working memory that `map` needs for each run. A CPU's runs take turns, and so share theirs.

        It is the kernel's, which also serves as an estimate of XLA's.
        """
        if self.platform == "cpu":
            return 0
        try:
            return gpu.scratch_bytes(Kernel(function, shared, own).program)
        except Exception:  # `map` reports the cause.
            return 0


def describe_failure(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"the kernel failed with {type(error).__name__}: {first_line}"


def warn_of_failure(reason: str) -> Choice:
    """Say that the kernel failed on work that XLA could do."""
    warnings.warn(f"XLA runs instead, which is slower, since {reason}", stacklevel=2)
    return Choice("xla", reason)
