"""Known, modelled and predicted organ motion for radiotherapy research.

`__init__.pyi` lists the public names. They load on first use, so that Slicer can import this package without numba,
and before any other package is installed.
"""

import ast
from importlib import import_module
from pathlib import Path

from organmotion.version import VERSION as __version__

_MODULE_OF = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for alias in statement.names
}
__all__ = ["__version__"]
__all__.extend(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'organmotion' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
