import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_the_cameras_plugins(tmp_path_factory):
    """An emulated CPU would take minutes to scan all of GStreamer's."""
    folder = tmp_path_factory.mktemp("plugins")
    for name in "coreelements", "video4linux2":
        plugin = next(Path("/usr/lib").glob(f"*/gstreamer-1.0/libgst{name}.so"))
        (folder / plugin.name).symlink_to(plugin)
    os.environ.update(
        GST_PLUGIN_SYSTEM_PATH=str(folder),
        GST_REGISTRY=str(folder / "registry"),
        GST_REGISTRY_FORK="no",
    )
