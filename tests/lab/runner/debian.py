"""Packages of any Debian release or architecture, unpacked into a folder and never installed."""

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, LabError, call, locked, need

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LISTS_LAST_S = 24 * 3600


def mirror() -> str:
    """The Debian archive that this machine's apt uses."""
    uris = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not uris:
        raise LabError("apt knows no Debian archive: add one, and run apt-get update")
    return uris[0]


@dataclass(frozen=True)
class Release:
    name: str
    architecture: str = "amd64"
    kind: str = "deb"  #: "deb-src" for source()

    @property
    def _state(self) -> Path:
        return CACHE / f"apt-{self.name}-{self.architecture}-{self.kind}"

    def _apt(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        settings = {
            "Dir::Etc::SourceList": self._state / "sources.list",
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": self._state / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": self._state,
            "APT::Architecture": self.architecture,
            "APT::Architectures": self.architecture,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        flags = [f"--option={name}={value}" for name, value in settings.items()]
        return call(program, *flags, *arguments, cwd=cwd)

    def _update(self) -> None:
        updated = self._state / "updated"
        with locked(self._state):
            if updated.exists() and time.time() - updated.stat().st_mtime < LISTS_LAST_S:
                return
            need("debian-archive-keyring")
            (self._state / "lists/partial").mkdir(parents=True, exist_ok=True)
            line = f"[signed-by={KEYRING}] {mirror()} {self.name} main\n"
            (self._state / "sources.list").write_text(f"{self.kind} {line}")
            self._apt("apt-get", "update", "--error-on=any")
            updated.touch()

    def newest(self, pattern: str) -> str:
        """Of the packages whose names match, the one with the highest numbers in its name."""
        self._update()
        names = self._apt("apt-cache", "pkgnames").split()
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            return max(found, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
        raise LabError(f"Debian's {self.name} has no package like {pattern}")

    def dependencies(self, package: str) -> list[str]:
        self._update()
        return re.findall(r"Depends: (\S+)", self._apt("apt-cache", "depends", package))

    def with_dependencies(self, *packages: str) -> list[str]:
        self._update()
        plan = self._apt("apt-get", "install", "--simulate", *packages)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def extract(self, packages: list[str], folder: Path) -> None:
        self._update()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="neat-debs-") as name:
            self._apt("apt-get", "download", *packages, cwd=Path(name))
            for archive in sorted(Path(name).iterdir()):
                call("dpkg-deb", "--extract", archive, folder)

    def source(self, package: str, folder: Path) -> None:
        """Unpack the upstream source, without Debian's patches."""
        self._update()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="neat-debs-") as name:
            self._apt("apt-get", "source", "--download-only", package, cwd=Path(name))
            (archive,) = Path(name).glob("*.orig.tar.*")
            call("tar", "--extract", "--strip-components=1", "--file", archive, cwd=folder)
