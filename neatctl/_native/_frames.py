"""Loads the base classes that are written in C: a second module in the `_neat` extension's file."""

from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec

import _neat

_loader = ExtensionFileLoader("_neat_frames", _neat.__file__)
_module = module_from_spec(ModuleSpec(_loader.name, _loader, origin=_loader.path))
globals().update((name, value) for name, value in vars(_module).items() if name[0] != "_")
