"""Run the Vulkan engine under the Khronos validation layer, which prints to stdout."""

import ctypes
import os
from pathlib import Path

import pytest

from neatctl.stages.engines import vulkan


@pytest.fixture(scope="module", autouse=True)
def validation_layer():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        patch.setenv(
            "VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
        )
        vulkan._open.cache_clear()
        vulkan._open(os.getpid())
    assert "VkLayer_khronos_validation" in Path("/proc/self/maps").read_text()


@pytest.fixture(autouse=True)
def validation_is_silent(capfd):
    yield
    ctypes.CDLL(None).fflush(None)
    assert "Validation" not in "".join(capfd.readouterr())
