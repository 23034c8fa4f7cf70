"""The package as pip delivers it, in an environment that has nothing else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + (done.stderr if status else "")


@pytest.mark.timeout(1200)
def test_a_wheel_from_a_git_url_runs_outside_the_checkout(tmp_path):
    # A repository of the working tree, so that uncommitted changes are tested too.
    source = tmp_path / "source"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run(*git, *step, cwd=source)

    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, neatctl = tmp_path / "env/bin/pip", tmp_path / "env/bin/neatctl"
    run(pip, "wheel", "--no-deps", f"git+{source.as_uri()}", cwd=tmp_path)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("neatctl-*.whl")

    run(pip, "install", "--no-compile", wheel, cwd=tmp_path)
    assert json.loads(run(neatctl, "segments", "list", "--json", cwd=tmp_path)) == []
    run(tmp_path / "env/bin/python", "-c", "import neatctl; neatctl.CameraInput()", cwd=tmp_path)
    model = run(sys.executable, ROOT / "examples/resnet18.py", cwd=tmp_path).strip()
    job = neatctl, "run", ROOT / "examples/data/cockatoo.mp4", "--model", model, "--frames", "5"
    assert "[video]" in run(*job, cwd=tmp_path, status=1)

    run(pip, "install", "--no-compile", f"{wheel}[video]", cwd=tmp_path)
    report = json.loads(run(*job, "--json", cwd=tmp_path))
    assert (report["frames"], report["transfers"], report["bytes_copied"]) == (5, 0, 0)


def test_without_gstreamer_the_build_leaves_out_only_the_bridge(tmp_path, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", str(tmp_path))
    monkeypatch.delenv("PKG_CONFIG_PATH", raising=False)
    run("meson", "setup", "-Dpython=true", "build", ROOT, cwd=tmp_path)
    targets = json.loads(run("meson", "introspect", "--targets", "build", cwd=tmp_path))
    installed = {target["name"].partition(".")[0] for target in targets if target["installed"]}
    assert installed >= {"_neat", "neat"}
    assert not [name for name in installed if "gst" in name]
