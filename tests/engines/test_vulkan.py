"""The Vulkan engine on the host's driver, which in CI is lavapipe, under the validation layer."""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from engines.validation import validation_is_silent, validation_layer  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from imaging import reference
from imaging.reference import Case
from imaging.strategies import cases
from support import media, tflite
from support.pages import examples
from support.processes import Child

import neatctl as neat
from neatctl.memory.mapping import MapMode
from neatctl.stages.engines import vulkan
from neatctl.stages.engines.base import submit

FILLER = 0xA5


def contract_of(case):
    return neat.InputContract(
        **{
            name: getattr(case, name)
            for name in "size channels layout dtype mean std bgr fit antialias quant tile".split()  # noqa: SIM905
        },
        interpolation=case.interpolation,
        pad=case.pad[0],
        crop_pct=float(case.crop_pct) or None,
    )


def frame_of(segment, case, components, gap=0):
    """The planes lie in reverse order, with `gap` samples before each row."""
    planes = reference.pack(case.format, components)
    strides = [(plane.shape[1] + gap) * plane.itemsize for plane in planes]
    sizes = [stride * len(plane) for stride, plane in zip(strides, planes, strict=True)]
    offsets = [sum(sizes[i + 1 :]) + gap * plane.itemsize for i, plane in enumerate(planes)]
    buffer = segment.alloc(sum(sizes) + 2 * gap)
    with buffer.map(MapMode.WRITE) as mapping:
        for plane, stride, offset in zip(planes, strides, offsets, strict=True):
            steps = stride, plane.itemsize
            np.ndarray(plane.shape, plane.dtype, mapping.array, offset, steps)[...] = plane
    names = "matrix", "range", "siting", "rotation", "mirror", "transfer", "primaries"
    tags = {name: getattr(case, name) for name in names}
    tags |= {"pixel_aspect": float(case.pixel_aspect), "peak_nits": case.peak_nits or None}
    return buffer.image(*case.source, case.format, strides, offsets, **tags)


def tensor_of(segment, wish, gap=0):
    """With `gap` elements before the tensor and, unless it is tiled, after each row."""
    spec, size = wish.spec, wish.spec.dtype.itemsize
    strides = None
    if not spec.tile:
        (width, height), planar = wish.size, wish.layout == "NCHW"
        row = (width * (1 if planar else wish.channels) + gap) * size
        whole = row * height * wish.channels
        strides = (
            (whole, row * height, row, size) if planar else (whole, row, wish.channels * size, size)
        )
    buffer = segment.alloc(spec.nbytes + (3 * wish.size[1] + 2) * gap * size)
    with buffer.map(MapMode.WRITE) as mapping:
        mapping.array[:] = FILLER
    form = spec.quant, spec.tile, spec.layout
    return buffer.tensor(spec.shape, spec.dtype, strides, gap * size, *form)


def run(frame, out, wish, engine=None):
    engine = engine or vulkan.VulkanEngine()
    return submit(engine, engine.contract(neat.TensorSpec.of(frame), wish), frame, out, wish)


def check(case, gap=0, extremes=False):
    components, wish = reference.noise(case, extremes=extremes), contract_of(case)
    with neat.Segment.create(f"vulkan-{os.getpid()}", "32MiB") as segment:
        out = tensor_of(segment, wish, gap)
        affine = run(frame_of(segment, case, components, gap), out, wish)
        with out.map() as mapping:
            result = mapping.array.copy()
            mapping.array[...] = np.full(4, FILLER, np.uint8).view(case.dtype)[0]
        with out.buffer.map() as mapping:
            assert (mapping.array == FILLER).all(), "a byte outside the tensor was written"
    assert affine.content == reference.content(case)
    reference.check(case, components, result)


def for_a_stage(case):
    """What an InputContract can say of it. The largest filters are refused, and tested apart."""
    crop_pct = 0 if case.fit == "letterbox" else case.crop_pct
    size = case.size
    if case.antialias or case.interpolation == "bicubic":
        size = tuple(max(side, 24) for side in size)
    return dataclasses.replace(
        case,
        box=None,
        pad=(round(case.pad[0]),) * 3,
        crop_pct=crop_pct,
        size=size,
        std=tuple(min(std, 1.5) for std in case.std),
    )


@settings(max_examples=60)
@given(cases().map(for_a_stage), st.sampled_from([0, 0, 1, 3]), st.booleans())
def test_it_keeps_to_the_reference(case, gap, extremes):
    check(case, gap, extremes)


@pytest.mark.parametrize("format", reference.FORMATS)
def test_every_format(format):
    check(Case(format, (67, 45), rotation=90, size=(30, 34), dtype="uint8", layout="NHWC"))


def test_the_largest_filter_is_right_and_a_larger_one_is_refused():
    case = Case("RGB", (480, 480), size=(8, 8), antialias=True, fit="stretch")
    check(case)
    with pytest.raises(neat.PlanError, match=r"antialiasing 480x480 down to 7x7"):
        check(dataclasses.replace(case, size=(7, 7)))


@pytest.mark.parametrize(("transfer", "peak_nits"), [("pq", 0), ("pq", 1000), ("hlg", 0)])
def test_hdr_is_tone_mapped(transfer, peak_nits):
    check(Case("P010", matrix="bt2020", transfer=transfer, peak_nits=peak_nits))


@pytest.mark.parametrize("primaries", ["bt2020", "display-p3"])
def test_wide_primaries_are_converted(primaries):
    check(Case("NV12", primaries=primaries))


def test_a_video_reaches_a_tflite_model_with_no_copy(clip, tmp_path):
    model = tflite.classifier(tmp_path / "m.tflite", "int8", (1 / 255, -128))

    def scores(engine):
        stages = neat.Preprocess(mean=0, std=1, engine=engine), neat.Model(model)
        with neat.Pipeline(neat.VideoFile(clip), *stages) as pipe, neat.zero_copy():
            return [np.array(sample.tensors[0]).astype(int) for sample in pipe], str(pipe.plan())

    (got, plan), (wanted, _) = scores("vulkan"), scores(None)
    assert len(got) == 12
    assert abs(np.subtract(got, wanted)).max() <= 1
    device = vulkan.find_device()
    assert device.software == device.name.startswith("llvmpipe")
    assert (", software" in plan) == device.software


def test_the_manuals_example(clip, colours, monkeypatch, capfd):
    monkeypatch.chdir(clip.parent)
    colours.rename("model.onnx")
    (example,) = examples("docs/accelerators.md")
    exec(example, {})
    assert capfd.readouterr().out.split() == ["red"] * 4 + ["green"] * 4 + ["blue"] * 4


def test_a_forked_child_opens_its_own_device(segment):
    case = Case()
    components, wish, engine = reference.noise(case), contract_of(case), vulkan.VulkanEngine()
    held = [frame_of(segment, case, components), tensor_of(segment, wish)]
    run(*held, wish, engine)

    def in_child():
        np.asarray(held[1])[...] = 0
        run(*held, wish, engine)
        reference.check(case, components, np.array(held[1]))
        held.clear()
        yield

    with Child(in_child) as child:
        child.step()
    run(*held, wish, pickle.loads(pickle.dumps(engine)))


def test_borrowed_frames_are_copied_in_the_open(colours):
    pictures = media.Pictures([media.solid(media.RED), media.solid(media.BLUE)])
    with neat.ConversionTraceCollector() as trace:
        pipe = media.standard(pictures, colours, engine="vulkan")
        assert [sample.top[0].label for sample in pipe] == ["red", "blue"]
    assert trace.bytes_copied == 2 * 64 * 48 * 3


def import_of(buffer):
    from neatctl._native import address_of, ffi, lib

    key = ffi.cast("void *", vulkan._open(os.getpid())[0])
    return address_of(lib.neat_buffer_get_user_data(buffer._live(), key))


def test_an_import_lasts_while_its_buffer_is_idle_in_a_pool(segment):
    wish = neat.InputContract(size=(8, 8))
    out, imports = tensor_of(segment, wish), set()
    with segment.pool(1, width=16, height=16, format="RGB") as pool:
        for _ in range(3):
            with pool.acquire() as frame:
                assert bool(import_of(frame.buffer)) == bool(imports)
                run(frame, out, wish)
                imports.add(import_of(frame.buffer))
    assert len(imports) == 1


def test_freed_buffers_are_not_kept_or_mistaken_for_new_ones(name):
    wish, engine = neat.InputContract(size=(8, 8), dtype="uint8"), vulkan.VulkanEngine()
    for level in range(20):
        with neat.Segment.create(name, "8KiB") as segment:
            with segment.image(16, 16, "RGB") as frame, tensor_of(segment, wish).buffer as buffer:
                np.asarray(frame)[:] = level
                run(frame, buffer.tensor(wish.spec.shape, "uint8"), wish, engine)
                assert (np.array(buffer.tensor(192, "uint8")) == level).all()
            assert segment.status().used == 0


def test_ctrl_c_leaves_a_job_only_once_the_device_is_done(segment):
    case = Case("RGB", (1024, 768), size=(200, 200), interpolation="bicubic", dtype="uint8")
    wish, engine = contract_of(case), vulkan.VulkanEngine()
    frame, out = frame_of(segment, case, reference.noise(case)), tensor_of(segment, wish)
    run(frame, out, wish, engine)
    wanted, real, main = np.array(out), engine._lib, threading.get_ident()
    np.asarray(out)[...] = 0

    class Interrupted:
        vulkan_job_check = real.vulkan_job_check

        def vulkan_job_run(self, *arguments):
            def interrupt_at_first_write():
                while not np.asarray(out).any():
                    os.sched_yield()
                signal.pthread_kill(main, signal.SIGINT)

            watcher = threading.Thread(target=interrupt_at_first_write)
            watcher.start()
            result = real.vulkan_job_run(*arguments)
            watcher.join()
            return result

    engine._lib = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        run(frame, out, wish, engine)
    assert np.array_equal(np.array(out), wanted)


def test_threads_share_an_engine_and_a_frame(segment):
    case = Case()
    components, wish, engine = reference.noise(case), contract_of(case), vulkan.VulkanEngine()
    frame, outs = frame_of(segment, case, components), [tensor_of(segment, wish) for _ in range(4)]
    threads = [threading.Thread(target=run, args=(frame, out, wish, engine)) for out in outs]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    for out in outs:
        reference.check(case, components, np.array(out))


@pytest.mark.parametrize(
    ("prelude", "named"),
    [
        ("os.environ['VK_ICD_FILENAMES'] = '/dev/null'", "mesa-vulkan-drivers"),
        ("sys.modules['_neat_vulkan'] = None", "libvulkan-dev and glslang-tools"),
        ("", "libvulkan1"),
    ],
)
def test_what_is_missing_is_named(prelude, named, tmp_path):
    program = (
        f"import os, sys, neatctl as neat; {prelude}\n"
        "frame = neat.TensorSpec.picture(8, 8, 'RGB')\n"
        "neat.Preprocess(size=8, engine='vulkan').contract(neat.StageContext(frame=frame))"
    )
    if not prelude:
        (tmp_path / "libvulkan.so.1").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert "UnsupportedError" in done.stderr
    assert named in done.stderr.splitlines()[-1]
