import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def few_plugins(tmp_path_factory):
    """An emulated CPU would take minutes to scan them all."""
    folder = tmp_path_factory.mktemp("plugins")
    for name in "coreelements", "libcamera", "video4linux2":
        plugin = next(Path("/usr/lib").glob(f"*/gstreamer-1.0/libgst{name}.so"))
        (folder / plugin.name).symlink_to(plugin)
    os.environ.update(
        GST_PLUGIN_SYSTEM_PATH=str(folder),
        GST_REGISTRY=str(folder / "registry"),
        GST_REGISTRY_FORK="no",
    )
