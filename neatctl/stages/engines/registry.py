"""Finds a preprocessing engine by its name."""

from __future__ import annotations

from neatctl.errors import ExistsError, InvalidArgumentError, NotFoundError
from neatctl.stages.engines.base import PreprocessEngine

_ENTRY_POINTS = "neatctl.preprocess_engines"
_CPU = "preproc"
_BUILT_IN = ("vulkan", "v4l2:/dev/videoN")
_registered: dict[str, PreprocessEngine] = {}


def register_engine(engine: PreprocessEngine) -> None:
    """Let `Preprocess(engine=NAME)` find this engine. A later one of that name replaces it."""
    if not isinstance(engine, PreprocessEngine) or not engine.name:
        raise InvalidArgumentError(f"{engine!r} is not a PreprocessEngine instance with a name")
    if engine.name == _CPU:
        raise ExistsError(f"{_CPU!r} is the CPU's engine. Choose another name")
    _registered[engine.name] = engine


def find_engine(engine: str | PreprocessEngine | None) -> PreprocessEngine | None:
    """None stands for the CPU."""
    if engine is None or isinstance(engine, PreprocessEngine):
        return engine
    if not isinstance(engine, str):
        raise InvalidArgumentError(f"engine must be a name or a PreprocessEngine, not {engine!r}")
    if engine != _CPU and engine not in _registered:
        from importlib.metadata import entry_points  # Slow to import, and seldom needed.

        installed = {point.name: point for point in entry_points(group=_ENTRY_POINTS)}
        if engine not in installed:
            if built_in := _create_built_in(engine):
                return built_in
            known = sorted({_CPU, *_BUILT_IN, *_registered, *installed})
            raise NotFoundError(
                f"no engine {engine!r} is registered for preprocessing. Choose from: "
                f"{', '.join(known)}; or install its driver, or call register_engine"
            )
        _registered[engine] = installed[engine].load()()
    return _registered.get(engine)


def _create_built_in(name: str) -> PreprocessEngine | None:
    """Each stage gets an instance of its own."""
    if name == "vulkan":
        from neatctl.stages.engines.vulkan import VulkanEngine

        return VulkanEngine()
    kind, _, path = name.partition(":")
    if kind == "v4l2" and path:
        from neatctl.stages.engines.v4l2 import V4l2Engine

        return V4l2Engine(path)
    return None
