"""The guest's first file system: busybox, the scripts of `guest/`, and one run's settings."""

import os
import shlex
import shutil
import time
from pathlib import Path

from .host import LAB, ROOT, call, need
from .kernel import Kernel
from .options import Options
from .userland import Userland

#: Passed on to the command, with every variable whose name starts with NEAT_.
INHERITED = ("CI", "HOME", "NO_COLOR", "PYTEST_ADDOPTS", "TERM", "XDG_CACHE_HOME")


def environment(options: Options, userland: Userland) -> dict[str, str]:
    return {
        **{k: v for k, v in os.environ.items() if k in INHERITED or k.startswith("NEAT_")},
        "PATH": f"{userland.venv}/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "TMPDIR": "/run/tmp",
        "NEAT_LAB": "1",
        # Importing and rewriting every installed plugin would take pytest a quarter of a minute.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_timeout",
        **options.env,
    }


def settings(options: Options, modules: Path, userland: Userland) -> str:
    """Shell assignments for the scripts. A list is a quoted string for `eval set --`."""
    variables = [f"{name}={value}" for name, value in environment(options, userland).items()]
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
        "foreign": "yes" if userland.root else "",
        "now": str(round(time.time())),
        "load": "yes" if options.module else "",
        "terminal": f"rows {size.lines} cols {size.columns}" if options.interactive else "",
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def build(
    options: Options, kernel: Kernel, modules: Path, userland: Userland, folder: Path
) -> Path:
    tree = folder / "initramfs"
    shutil.copytree(LAB / "guest", tree / "lab")
    shutil.copy(userland.busybox, tree / "lab")
    for index, module in enumerate(kernel.boot_modules):
        shutil.copy(module, tree / f"{index:02}-{module.name}")
    (tree / "lab/settings").write_bytes(os.fsencode(settings(options, modules, userland)))
    archive = folder / "initramfs.cpio"
    need("busybox-static")  # The host's, which for another architecture is not the guest's.
    script = 'find . | /bin/busybox cpio -o -H newc -R 0:0 >"$0"'
    call("sh", "-c", script, archive, cwd=tree)
    return archive
