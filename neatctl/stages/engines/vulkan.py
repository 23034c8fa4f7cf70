"""Preprocessing as a compute shader on a Vulkan device. libneat/vulkan does the work."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from typing import Any, NamedTuple

from neatctl._native import check, decode
from neatctl.admin.listing import backend
from neatctl.errors import UnsupportedError
from neatctl.imaging.preprocess import Preprocessor
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.engines.base import PreprocessEngine, PreprocessJob, cpu_pass

# Frames of several streams, each with its own layout, may take turns.
_JOBS_KEPT = 64


class VulkanDevice(NamedTuple):
    name: str
    software: bool
    """It runs on the CPU, as lavapipe does."""
    imports_dmabufs: bool
    imports_host_pointers: bool

    @property
    def takes_fds(self) -> bool:
        """Without the module most segments have no DMA-BUF, so pointers are preferred there."""
        return self.imports_dmabufs and (backend() == "kernel" or not self.imports_host_pointers)


def find_device() -> VulkanDevice:
    """Describe the device that the engine would use. UnsupportedError says why there is none."""
    module = _load()
    info = module.ffi.new("struct vulkan_info *")
    check(module.lib.vulkan_probe(info))
    return _describe(info)


class VulkanEngine(PreprocessEngine):
    """What `Preprocess(engine="vulkan")` uses."""

    name = "vulkan"

    def __init__(self) -> None:
        self._job_for = functools.lru_cache(_JOBS_KEPT)(_create_job)
        # The device is idle whenever `run` raises. Say so, since an import lasts as long as its
        # buffer, which would otherwise be kept for as long as the import.
        self.halt = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @functools.cached_property
    def _lib(self) -> Any:
        return _load().lib

    def contract(self, frame: TensorSpec, input: InputContract) -> MemoryContract:
        assert frame.image is not None
        _, device = _open(os.getpid())
        tables = cpu_pass(frame.image, input)
        try:
            check(self._lib.vulkan_job_check(_pointer("neat_preprocessor", tables.address)))
        except UnsupportedError as error:
            raise PlanError(
                f"the engine vulkan can't do this job: {error}. Leave it out, to use the CPU"
            ) from None
        common: dict[str, Any] = {
            "engine": self.name,
            "dense": False,
            "settings": {"device": device.name + (", software" if device.software else "")},
        }
        if device.takes_fds:
            return MemoryContract(kind="external", cpu="none", **common)
        return MemoryContract(cpu="explicit", backings=("heap", "cma"), **common)

    def run(self, job: PreprocessJob) -> None:
        frame, out = job.frame, job.out
        assert frame.image is not None
        tables = cpu_pass(frame.image, job.input, out.strides)
        planes = tuple(frame.offset + offset for offset in frame.image.offsets)
        prepared = self._job_for(os.getpid(), tables, planes, out.offset)
        with contextlib.ExitStack() as stack:
            image = self._operand(stack, frame, job.src, MapMode.READ)
            tensor = self._operand(stack, out, job.dst, MapMode.WRITE)
            # Python handles a signal only after this call, by when the device is done.
            check(self._lib.vulkan_job_run(prepared, image, tensor))

    def end_run(self) -> None:
        self._job_for.cache_clear()

    def _operand(
        self, stack: contextlib.ExitStack, tensor: Tensor, fd: int | None, mode: MapMode
    ) -> Any:
        buffer = tensor.buffer
        assert buffer is not None  # The contract rules out borrowed memory.
        operand = _load().ffi.new("struct vulkan_operand *")
        operand.buffer = _pointer("neat_buffer", buffer._address)
        operand.fd = -1 if fd is None else fd
        if fd is None:
            mapping = stack.enter_context(buffer.map(mode))
            operand.address = _load().ffi.cast("void *", mapping.address)
        return operand


@functools.cache
def _load() -> Any:
    try:
        return importlib.import_module("_neat_vulkan")
    except ModuleNotFoundError:
        raise UnsupportedError(
            "neat was built without Vulkan. Install its headers and glslangValidator (on Debian "
            "or Ubuntu: libvulkan-dev and glslang-tools), and then build neat again"
        ) from None
    except ImportError as error:
        raise UnsupportedError(
            f"Vulkan can't be loaded ({error}). Install it: on Debian or Ubuntu, libvulkan1"
        ) from None


@functools.cache
def _open(pid: int) -> tuple[Any, VulkanDevice]:
    """The process's device. A forked child can't use its parent's, hence the `pid`."""
    module = _load()
    info, device = map(module.ffi.new, ("struct vulkan_info *", "struct vulkan_device **"))
    check(module.lib.vulkan_device_open(info, device))
    return device[0], _describe(info)


def _create_job(pid: int, tables: Preprocessor, planes: tuple[int, ...], offset: int) -> Any:
    module, (device, _) = _load(), _open(pid)
    source = _pointer("neat_preprocessor", tables.address)
    job = module.ffi.new("struct vulkan_job **")
    check(module.lib.vulkan_job_create(device, source, planes, offset, job))
    return module.ffi.gc(job[0], module.lib.vulkan_job_destroy)


def _pointer(struct: str, address: int) -> Any:
    return _load().ffi.cast(f"struct {struct} *", address)


def _describe(info: Any) -> VulkanDevice:
    return VulkanDevice(
        decode(info.name), info.software, info.imports_dmabufs, info.imports_host_pointers
    )
