"""The cffi extension, and the rules for calling it."""

from typing import Any

import _neat

ffi: Any = _neat.ffi
lib: Any = _neat.lib
