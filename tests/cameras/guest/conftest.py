import ctypes
import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def few_plugins(tmp_path_factory):
    """An emulated CPU would take minutes to scan them all."""
    folder = tmp_path_factory.mktemp("plugins")
    for name in "coreelements", "isomp4", "jpeg", "libav", "libcamera", "video4linux2":
        plugin = next(Path("/usr/lib").glob(f"*/gstreamer-1.0/libgst{name}.so"))
        (folder / plugin.name).symlink_to(plugin)
    os.environ.update(
        GST_PLUGIN_SYSTEM_PATH=str(folder),
        GST_REGISTRY=str(folder / "registry"),
        GST_REGISTRY_FORK="no",
    )


@pytest.fixture(scope="session", autouse=True)
def vimc():
    """Before any test, since GStreamer loads libcamera as it starts."""
    subprocess.run([Path(__file__).parents[2] / "lab/guest/vimc"], check=True)
    ctypes.CDLL("/run/lab/vimc.so", ctypes.RTLD_GLOBAL)
