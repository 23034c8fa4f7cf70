"""Importing the libraries that come with an extra."""

import importlib
import re
from typing import Any

from neatctl.errors import UnsupportedError


def require(module: str, purpose: str, extra: str = "video", oldest: tuple[int, ...] = ()) -> Any:
    """Import a library, in the version `oldest` or a later one, or a module of neat's over one."""
    package = module
    try:
        library = importlib.import_module(module)
    except ImportError as error:
        failed = (error.name or module).partition(".")[0]
        if module.startswith("neatctl."):
            package = failed
        is_absent = isinstance(error, ModuleNotFoundError) and failed == package
        state = "is not installed" if is_absent else f"can't be loaded ({error})"
    else:
        if not oldest or tuple(map(int, re.findall(r"\d+", library.__version__))) >= oldest:
            return library
        state = f"is too old ({library.__version__}, not {'.'.join(map(str, oldest))} or later)"
    raise UnsupportedError(
        f"{purpose} needs the package {package}, which {state}. "
        f'In the source of neat, run: pip install ".[{extra}]"'
    )
