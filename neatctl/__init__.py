"""Zero-copy tensor memory for Linux boards with accelerators."""

from importlib import import_module

# Names load on first use, so that the command line starts without numpy. Type checkers read the
# same list in __init__.pyi.
_EXPORTS = {
    "cluster.connection": ["ClusterError"],
    "cluster.crew": ["SourceReport"],
    "cluster.run": ["ClusterRun", "run_on_ray"],
    "memory.affine": ["Affine"],
    "memory.buffer": ["TensorBuffer"],
    "memory.engines": ["EngineStatus", "bind_engine", "engines", "reset_engine", "unbind_engine"],
    "memory.channel": ["Channel", "Publisher", "Subscriber"],
    "memory.errors": [
        "AccessError",
        "BackendError",
        "BusyError",
        "ExistsError",
        "InvalidArgumentError",
        "NeatError",
        "NeatTimeoutError",
        "NotFoundError",
        "ReleasedError",
        "SegmentFullError",
        "UnsupportedError",
    ],
    "memory.geometry": ["Quant"],
    "memory.image": ["ImageFormat"],
    "memory.listing": ["backend", "buffers", "segments"],
    "memory.mapping": ["MapMode", "Mapping"],
    "memory.pool": ["Pool"],
    "memory.preprocess": ["detessellate", "preprocess", "simd"],
    "memory.segment": ["Segment"],
    "memory.sizes": ["format_size", "parse_size"],
    "memory.status": ["BufferStatus", "Holder", "SegmentStatus"],
    "memory.tensor": ["Tensor"],
    "pipeline.contract": ["MemoryContract", "StageContext"],
    "pipeline.errors": ["CopyError", "ModelError", "PlanError", "SourceError"],
    "pipeline.graph": ["Parallel"],
    "pipeline.input": ["InputContract"],
    "pipeline.pipeline": ["Pipeline"],
    "pipeline.plan": ["Copy", "Placement", "Plan", "PlannedSegment", "Step"],
    "pipeline.sample": ["Detection", "Prediction", "Sample"],
    "pipeline.spec": ["TensorSpec"],
    "pipeline.stage": ["Source", "Stage"],
    "pipeline.timeline": ["Timeline"],
    "pipeline.trace": [
        "Conversion",
        "ConversionKind",
        "ConversionPolicy",
        "ConversionRecord",
        "ConversionTraceCollector",
        "zero_copy",
    ],
    "stages.camera": ["CameraInput"],
    "stages.engines": ["PreprocessEngine", "PreprocessJob", "register_engine"],
    "stages.gstreamer": ["GstSource"],
    "stages.model": ["Model"],
    "stages.postprocess": ["Postprocess", "postprocess"],
    "stages.preprocess": ["Preprocess"],
    "stages.video": ["VideoFile"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
