"""The guest's first file system: busybox, the scripts of `guest/`, and one run's settings."""

import os
import shlex
import shutil
from pathlib import Path

from .host import LAB, ROOT, call, need
from .options import Options

#: Passed on to the command, with every variable whose name starts with NEAT_.
INHERITED = ("CI", "HOME", "NO_COLOR", "PYTEST_ADDOPTS", "TERM", "XDG_CACHE_HOME")


def environment(options: Options) -> dict[str, str]:
    return {
        **{k: v for k, v in os.environ.items() if k in INHERITED or k.startswith("NEAT_")},
        "PATH": f"{ROOT}/.venv/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "TMPDIR": "/run/tmp",
        "NEAT_LAB": "1",
        # Importing and rewriting every installed plugin would take pytest a quarter of a minute.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_timeout",
        **options.env,
    }


def settings(options: Options, modules: Path) -> str:
    """Shell assignments for the scripts. A list is a quoted string for `eval set --`."""
    variables = [f"{name}={value}" for name, value in environment(options).items()]
    # Tests that drop their privileges must still reach Python and the checkout.
    needed = (ROOT, (ROOT / ".venv/bin/python").resolve().parent)
    closed = {str(p) for path in needed for p in (path, *path.parents) if ~p.stat().st_mode & 0o5}
    size = shutil.get_terminal_size()
    values = {
        "command": shlex.join(["/usr/bin/env", "-i", *variables, *options.command]),
        "directory": os.getcwd(),
        "closed": shlex.join(sorted(closed)),
        "writable": shlex.join(map(str, options.writable)),
        "modules": str(modules),
        "load": "yes" if options.module else "",
        "terminal": f"rows {size.lines} cols {size.columns}" if options.interactive else "",
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def build(options: Options, modules: Path, folder: Path) -> Path:
    need("busybox-static")
    tree = folder / "initramfs"
    shutil.copytree(LAB / "guest", tree / "lab")
    shutil.copy("/bin/busybox", tree / "lab")
    (tree / "lab/settings").write_bytes(os.fsencode(settings(options, modules)))
    archive = folder / "initramfs.cpio"
    script = 'find . | /bin/busybox cpio -o -H newc -R 0:0 >"$0"'
    call("sh", "-c", script, archive, cwd=tree)
    return archive
