"""Audit tables of any size with linear regression."""

from importlib import import_module
from typing import TYPE_CHECKING

from regpipe.errors import CheckError, FormulaError, InputError, RegpipeError, VerificationError
from regpipe.version import VERSION as __version__

if TYPE_CHECKING:
    from regpipe.api import Result, fit, load, score, to_sql
    from regpipe.pipeline.run import run

__all__ = [
    "CheckError",
    "FormulaError",
    "InputError",
    "RegpipeError",
    "Result",
    "VerificationError",
    "__version__",
    "fit",
    "load",
    "run",
    "score",
    "to_sql",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import late, so that the command line can set thread counts before numpy and Polars start."""
        if name not in __all__:
            raise AttributeError(f"module 'regpipe' has no attribute {name!r}")
        return getattr(import_module("regpipe.pipeline.run" if name == "run" else "regpipe.api"), name)

    def __dir__() -> list[str]:
        return __all__
