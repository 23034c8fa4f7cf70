import grp
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import neatctl as neat


@pytest.fixture(autouse=True)
def unplugged():
    """The folder to which the lab's cameras are moved: for them, doctor would start GStreamer."""
    folder = Path("/dev/unplugged")
    folder.mkdir()
    for node in [*Path("/dev").glob("video*"), *Path("/dev").glob("media*")]:
        node.rename(folder / node.name)
    yield folder
    for node in list(folder.iterdir()):
        node.rename(f"/dev/{node.name}")
    folder.rmdir()


@pytest.fixture
def config():
    """The path of the machine's segments.toml, which does not exist yet."""
    os.mkdir("/etc/neat")
    yield Path("/etc/neat/segments.toml")
    shutil.rmtree("/etc/neat")


@pytest.fixture
def alice():
    """The uid of a user with a name. The accounts and /dev/neat are put back afterwards."""
    saved = {path: path.read_text() for path in map(Path, ("/etc/passwd", "/etc/group"))}
    with open("/etc/passwd", "a") as users:
        users.write("alice:x:4321:4321::/:/bin/sh\n")
    yield 4321
    for path, text in saved.items():
        path.write_text(text)
    os.chown("/dev/neat", 0, grp.getgrnam("neat").gr_gid)
    os.chmod("/dev/neat", 0o660)


@pytest.fixture
def mount():
    """Lays a tmpfs over a folder, until the test ends."""
    folders = []

    def tmpfs(folder, size="64M"):
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "test", folder], check=True)
        folders.append(folder)

    yield tmpfs
    for folder in reversed(folders):
        subprocess.run(["umount", folder], check=True)


@pytest.fixture
def bind():
    """Binds engines, until the test ends."""
    names = []

    def engine(name, *arguments, **options):
        neat.bind_engine(name, *arguments, **options)
        names.append(name)

    yield engine
    for name in names:
        neat.unbind_engine(name)
