import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, status=0, **variables):
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    done = subprocess.run(command, cwd=ROOT, env=env | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def make(target, status=0, **variables):
    return run("make", target, *(f"{k}={v}" for k, v in variables.items()), status=status)


def tree(root):
    return {str(path.relative_to(root)) for path in root.rglob("*")}
