"""libneat as a C programmer meets it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **environment):
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libneat")
    options = "--buildtype=debug", f"--prefix={folder}", "--libdir=lib"
    run("meson", "setup", folder / "build", ROOT, *options)
    run("meson", "install", "-C", folder / "build")
    return folder


@pytest.mark.parametrize(
    ("compiler", "source", "output"),
    [
        (["cc", "-std=c11"], "frame.c", "RGB 1.0 0.0 0.0"),
        (["c++", "-std=c++17"], "copy.cpp", "the sum is 32640"),
    ],
)
def test_an_example_builds_against_the_installed_library(prefix, compiler, source, output):
    flags = run(
        "pkg-config", "--cflags", "--libs", "neat", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    strict = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    run(*compiler, *strict, ROOT / "examples" / source, *flags.split(), "-o", prefix / "example")
    assert output in run(prefix / "example", LD_LIBRARY_PATH=f"{prefix}/lib")


def test_exactly_the_declared_functions_are_exported_with_a_version(prefix):
    declared = run("cc", "-E", "-P", f"-I{prefix}/include", prefix / "include/neat.h")
    declared = re.sub(r"typedef[^;]*;", "", declared)
    exported = re.findall(r" T (\S+)", run("nm", "-D", prefix / "lib/libneat.so"))
    assert all(re.search(r"@@NEAT_\d", symbol) for symbol in exported)
    assert {symbol.split("@")[0] for symbol in exported} == set(
        re.findall(r"(neat_\w+)\(", declared)
    )


def test_a_warm_channel_makes_no_system_call(prefix):
    source, library = Path(__file__).with_name("channel_quiet.c"), prefix / "lib/libneat.so"
    run("cc", f"-I{prefix}/include", source, library, "-o", prefix / "quiet")
    run(prefix / "quiet", LD_LIBRARY_PATH=f"{prefix}/lib")


def test_the_gstreamer_allocator_obeys_its_parameters(prefix):
    folder, library = ROOT / "libneat/gst", prefix / "lib/libneat.so"
    sources = (
        Path(__file__).with_name("gst_allocator.c"),
        folder / "allocator.c",
        folder / "wrapper.c",
    )
    flags = run("pkg-config", "--cflags", "--libs", "gstreamer-allocators-1.0").split()
    run("cc", f"-I{prefix}/include", f"-I{folder}", *sources, library, *flags, "-o", prefix / "gst")
    run(prefix / "gst", LD_LIBRARY_PATH=f"{prefix}/lib", G_DEBUG="fatal-warnings")
