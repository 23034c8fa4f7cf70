import functools

import pytest
from imaging import drivers

PATHS = {
    "native": ("native", drivers.native_simd()),
    "plain": ("native", "off"),
    "neon": ("arm64", "neon"),
    "armhf": ("armhf", "off"),
}


@pytest.fixture(scope="session")
def driver_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    return functools.cache(lambda target: drivers.build(target, folder))


@pytest.fixture(scope="session", params=PATHS)
def driver(request, driver_command):
    """The C library on each of its paths, with guard pages around the image and the tensor."""
    target, simd = PATHS[request.param]
    running = drivers.Driver(driver_command(target), simd)
    yield running
    running.stop()
