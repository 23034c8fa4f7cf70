"""Run pytest in a guest with Debian 13's lavapipe, the first there that imports DMA-BUFs."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .debian import Release
from .host import CACHE, LAB, ROOT, LabError, call, locked, need, say

MESA = CACHE / "mesa-trixie"
MODEL = CACHE / "face_detection_short_range.tflite"
TESTS = "tests/engines/guest/test_vulkan.py"
PYTHON = ROOT / ".venv/bin/python"


def unpack_mesa() -> None:
    with locked(MESA):
        if not (MESA / "ready").exists():
            say("unpacking Debian 13's Mesa")
            release = Release("trixie")
            release.extract(release.with_dependencies("mesa-vulkan-drivers"), MESA)
            (MESA / "ready").touch()


def fetch_model() -> None:
    """MediaPipe's face detector, from its wheel. The guest has no network."""
    with locked(MODEL), tempfile.TemporaryDirectory() as folder:
        if MODEL.exists():
            return
        wheel = "--no-deps --python-version=3.11 --platform=manylinux2014_x86_64 mediapipe==0.10.14"
        call(PYTHON, "-m", "pip", "download", f"--dest={folder}", *wheel.split())
        with zipfile.ZipFile(next(Path(folder).iterdir())) as archive:
            MODEL.write_bytes(archive.read(f"mediapipe/modules/face_detection/{MODEL.name}"))


def main() -> int:
    try:
        need("vulkan-validationlayers")
        unpack_mesa()
        fetch_model()
    except LabError as error:
        say(str(error))
        return 1
    libraries = MESA / "usr/lib/x86_64-linux-gnu"
    driver = next(MESA.glob("usr/share/vulkan/icd.d/lvp_icd*.json"))
    settings = f"--env=VK_ICD_FILENAMES={driver}", f"--env=NEAT_TEST_MODEL={MODEL}"
    # That Mesa needs its own release's C library, so Python is started through that one's loader.
    python = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, PYTHON]
    command = [*python, "-m", "pytest", *(sys.argv[1:] or [TESTS])]
    return subprocess.call([LAB / "run", "--timeout=1800", *settings, "--", *command], cwd=ROOT)
