"""Zero-copy tensor memory for Linux boards with accelerators."""

from importlib import import_module

# Names load on first use, so that the command line starts without numpy. Type checkers read the
# same list in __init__.pyi.
_EXPORTS = {
    "cluster.connection": ["ClusterError"],
    "cluster.dispatcher": ["SourceReport"],
    "cluster.run": ["ClusterRun", "run_on_ray"],
    "imaging.affine": ["Affine"],
    "memory.buffer": ["TensorBuffer"],
    "admin.engines": ["EngineStatus", "bind_engine", "engines", "reset_engine", "unbind_engine"],
    "ipc.channel": ["Channel", "Publisher", "Subscriber"],
    "errors": [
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
    "memory.job": ["Job"],
    "admin.listing": ["backend", "buffers", "segments"],
    "memory.mapping": ["MapMode", "Mapping"],
    "memory.pool": ["Pool"],
    "imaging.detessellate": ["detessellate"],
    "imaging.preprocess": ["preprocess", "simd"],
    "memory.segment": ["Segment"],
    "memory.sizes": ["format_size", "parse_size"],
    "memory.status": ["Address", "BufferStatus", "Holder", "SegmentStatus"],
    "memory.tensor": ["Tensor"],
    "pipeline.answers": ["Detection", "Prediction"],
    "pipeline.contract": ["MemoryContract", "StageContext"],
    "pipeline.errors": ["CopyError", "ModelError", "PlanError", "SourceError"],
    "pipeline.graph": ["Parallel"],
    "pipeline.input": ["InputContract"],
    "pipeline.pipeline": ["Pipeline"],
    "pipeline.planner.plan": ["Copy", "Placement", "Plan", "PlannedSegment", "Step"],
    "pipeline.sample": ["Sample"],
    "pipeline.spec": ["TensorSpec"],
    "pipeline.request": ["BufferRequest"],
    "pipeline.runtime.pools": ["GrowingPool"],
    "pipeline.stage": ["Source", "Stage"],
    "pipeline.tracing.timeline": ["Timeline"],
    "pipeline.tracing.collector": [
        "Conversion",
        "ConversionKind",
        "ConversionPolicy",
        "ConversionRecord",
        "ConversionTraceCollector",
        "zero_copy",
    ],
    "runtimes.runtime": ["ModelPort", "Runtime"],
    "stages.gst.camera": ["CameraInput"],
    "stages.engines.registry": ["PreprocessEngine", "PreprocessJob", "register_engine"],
    "stages.gst.source": ["GstSource"],
    "stages.drawing.annotate": ["Annotate"],
    "stages.video.images": ["Images"],
    "stages.video.writer": ["VideoWriter"],
    "stages.foreach": ["ForEach"],
    "pipeline.chain": ["Chain"],
    "stages.model": ["Model"],
    "stages.results.boxes": ["BoxDecoder", "Candidates"],
    "stages.results.decoder": ["DecoderContext", "DecoderMatch", "ResultDecoder"],
    "stages.results.postprocess": ["Postprocess", "postprocess"],
    "stages.results.registry": ["register_decoder"],
    "stages.preprocess": ["Preprocess"],
    "stages.video.file": ["VideoFile"],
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
