"""`make deb`, as far as it can be judged without installing. on_debian.py does the rest."""

import re

import pytest
from install.commands import ROOT, run, tree

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "tools/deb", folder)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def root(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    for package in packages:
        run("dpkg-deb", "--extract", package, folder)
    return folder


def test_lintian_has_no_complaint(packages):
    run(ROOT / "tools/need", "lintian")
    run("lintian", "--allow-root", "--fail-on=error,warning", *packages)


def test_the_page_lists_the_packages_and_all_have_the_projects_version(packages, root):
    version = run("neatctl", "--version").split()[1]
    page = (ROOT / "docs/install.md").read_text()
    for package in packages:
        assert f"`{package.name.split('_')[0]}`" in page
        assert package.name.split("_")[1] == version
    dkms = (root / f"usr/src/neat-{version}/dkms.conf").read_text()
    assert re.search(r"PACKAGE_VERSION=(.*)", dkms)[1] == version


def test_dkms_gets_every_source_of_the_module_and_nothing_built(root):
    tracked = run("git", "ls-files", "-co", "--exclude-standard", "kmod").split()
    sources = {name.removeprefix("kmod/") for name in tracked if not re.search("/dts/|/[.]", name)}
    assert tree(next(root.glob("usr/src/neat-*"))) == {*sources, "uapi"}


def test_the_command_runs_on_debians_own_python(root):
    command = root / "usr/bin/neatctl", "segments", "apply", root / "usr/share/neat/example.toml"
    said = run(*command, PYTHONPATH=root / "usr/lib/python3/dist-packages", NEAT_BACKEND="host")
    assert said.count("Created") == 3
    bridge = "from neatctl.stages.gst.loader import load; load()"
    run("/usr/bin/python3", "-Pc", bridge, PYTHONPATH=root / "usr/lib/python3/dist-packages")
    assert "apply" in run("zcat", root / "usr/share/man/man1/neatctl.1.gz")
