"""What vim2m can't show: the multi-planar structs, selections, and what is asked of a driver.

The layouts are compared with the kernel's header. The driver here only records, and stands in for
no hardware. guest/test_v4l2.py has the tests with a real one.
"""

import ctypes
import subprocess

import numpy as np
import pytest

import neatctl as neat
from neatctl.stages.engines import m2m, v4l2
from neatctl.stages.engines.base import cpu_pass

STRUCTS = {
    "v4l2_capability": m2m._Capability,
    "v4l2_fmtdesc": m2m._FormatEntry,
    "v4l2_pix_format": m2m._Pix,
    "v4l2_pix_format_mplane": m2m._PixMplane,
    "v4l2_format": m2m._Format,
    "v4l2_requestbuffers": m2m._Request,
    "v4l2_plane": m2m._Plane,
    "v4l2_buffer": m2m._Buffer,
}
CALLS = "QUERYCAP ENUM_FMT S_FMT REQBUFS QBUF DQBUF STREAMON STREAMOFF S_CTRL S_SELECTION"
YOLO = {"size": (640, 640), "dtype": "uint8", "layout": "NHWC"}


def test_the_structs_are_the_kernels():
    facts = [f"VIDIOC_{name} == {getattr(m2m, name)}u" for name in CALLS.split()]
    facts += [f"V4L2_CID_{name} == {getattr(m2m, name)}" for name in ("HFLIP", "VFLIP")]
    facts += [f"sizeof(struct v4l2_plane) == {ctypes.sizeof(m2m._Plane)}"]
    facts += [
        f"__builtin_offsetof(struct {name}, {field}) == {getattr(struct, field).offset}"
        for name, struct in STRUCTS.items()
        for field, _ in struct._fields_
        if field not in ("rest", "reserved")
    ]
    for name, (colorspace, encoding) in zip(
        ("SMPTE170M 601", "REC709 709", "BT2020 BT2020"), v4l2._MATRICES.values(), strict=True
    ):
        facts += [f"V4L2_COLORSPACE_{name.split()[0]} == {colorspace}"]
        facts += [f"V4L2_YCBCR_ENC_{name.split()[1]} == {encoding}"]
    source = "#include <linux/videodev2.h>\n"
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)


class Recorder:
    source, result, path, card, driver = "source", "result", "/dev/video9", "card", "rockchip-rga"

    def __init__(self):
        self.formats, self.rectangles = {}, {}

    def fourccs(self, queue):
        return ["NV12", "RGB3"]

    def set_format(self, queue, wanted):
        return self.formats.setdefault(queue, wanted)

    def select(self, queue, rectangle):
        return self.rectangles.setdefault(queue, rectangle)

    def close(self):
        pass


@pytest.fixture
def driver(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(m2m, "Context", lambda path: recorder)
    return recorder


def plan(frame=None, **options):
    frame = neat.TensorSpec.picture(1920, 1080, "NV12", **frame or {})
    return v4l2.V4l2Engine("/dev/video9").contract(frame, neat.InputContract(**YOLO | options))


@pytest.mark.parametrize(
    ("fit", "rectangles", "cpu"),
    [
        ("stretch", {}, "none"),
        ("crop", {"source": (420, 0, 1080, 1080)}, "none"),
        ("letterbox", {"result": (0, 140, 640, 360)}, "explicit"),
    ],
)
def test_a_fit_becomes_a_selection(driver, fit, rectangles, cpu):
    assert plan(fit=fit).cpu == cpu
    assert driver.rectangles == rectangles
    assert driver.formats["source"] == ("NV12", 1920, 1080, 1920, 3, 2, 2)


def test_the_cpu_writes_only_the_borders(segment):
    wish = neat.InputContract(**YOLO, fit="letterbox")
    affine = cpu_pass(neat.TensorSpec.picture(1920, 1080, "NV12").image, wish).affine
    out = segment.tensor(wish.spec.shape, "uint8")
    v4l2.V4l2Engine("/dev/video9").fill_padding(out, wish, affine)
    assert (np.repeat([114, 0, 114], [140, 360, 140]) == np.asarray(out)[0].T).all()


@pytest.mark.parametrize(
    ("frame", "options", "part"),
    [
        ({"range": "full"}, {}, "convert full-range bt709"),
        ({}, {"size": (299, 299)}, "packed rows of 897 bytes"),
        ({}, {"size": (96, 96)}, "16 times or more"),
        ({}, {"bgr": True}, "write BGR: it writes RGB"),
    ],
)
def test_what_a_driver_would_get_wrong_is_refused(driver, frame, options, part):
    with pytest.raises(neat.PlanError, match=part):
        plan(frame, **options)


def test_a_wrong_path_is_named(tmp_path):
    for path, error in (tmp_path / "video0", neat.NotFoundError), (tmp_path, neat.UnsupportedError):
        stage = neat.Preprocess(size=64, engine=f"v4l2:{path}")
        with pytest.raises(error, match=str(path)):
            stage.contract(neat.StageContext(frame=neat.TensorSpec.picture(64, 64, "RGB")))
