"""A fast, differentiable simulator of Budgeted Improving Bandits and Conservative Bandits.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing the package is instant
and touches no JAX setting.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
