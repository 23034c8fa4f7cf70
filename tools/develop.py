"""Make the running virtual environment use this source tree and its `build` folder.

An editable meson-python install would run ninja at each import, which is too slow for tests
that start many processes, or that run in an emulated guest. The arguments name dependency groups
to install beside `dev`.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib

ROOT = Path(__file__).resolve().parent.parent


def main(*groups: str) -> None:
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = [
        *config["build-system"]["requires"],
        *config["project"]["dependencies"],
        *config["project"]["optional-dependencies"]["video"],
        *config["project"]["optional-dependencies"]["litert"],
        *(each for group in ("dev", *groups) for each in config["dependency-groups"][group]),
    ]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", *requirements], check=True)

    Path(sysconfig.get_path("purelib"), "neat.pth").write_text(f"{ROOT}\n{ROOT}/build/bindings\n")
    launcher = Path(sysconfig.get_path("scripts"), "neatctl")
    launcher.write_text(f"#!{sys.executable}\nfrom neatctl.cli import main\n\nmain()\n")
    launcher.chmod(0o755)


if __name__ == "__main__":
    main(*sys.argv[1:])
