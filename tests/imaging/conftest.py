import functools

import pytest
from imaging import drivers

# The target, the kernels that it must choose, and its environment. The Cortex-A8 has the oldest
# NEON, and the R5F has none.
PATHS = {
    "native": ("native", drivers.native_simd(), {}),
    "plain": ("native", "off", {"NEAT_SIMD": "off"}),
    "neon": ("arm64", "neon", {}),
    "armhf": ("armhf", "neon", {"QEMU_CPU": "cortex-a8"}),
    "armhf-plain": ("armhf", "off", {"QEMU_CPU": "cortex-r5f"}),
}


@pytest.fixture(scope="session")
def driver_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    return functools.cache(lambda target: drivers.build(target, folder))


@pytest.fixture(scope="session", params=PATHS)
def driver(request, driver_command):
    """The C library on each of its paths, with guard pages around the image and the tensor."""
    target, simd, environment = PATHS[request.param]
    running = drivers.Driver(driver_command(target), simd, environment)
    yield running
    running.stop()
