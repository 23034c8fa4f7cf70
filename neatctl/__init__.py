"""Zero-copy tensor memory for Linux boards with accelerators."""

import ast as _ast
import os as _os
from importlib import import_module

# __init__.pyi is the one list of public names: add an import there to export a name. Each name
# loads on first use, so that the command line starts without numpy.
with open(_os.path.join(__path__[0], "__init__.pyi"), "rb") as _stub:
    _MODULES = {
        alias.name: str(statement.module)
        for statement in _ast.parse(_stub.read()).body
        if isinstance(statement, _ast.ImportFrom)
        for alias in statement.names
    }
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
