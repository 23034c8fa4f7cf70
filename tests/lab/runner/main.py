"""Build what is stale, boot the guest, and turn what happened into an exit status."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from . import initramfs, kernel, log, modules, qemu, stock, targets, userland
from .host import LabError, say
from .options import Options, parse

TIMED_OUT = 124
FAILED = 125


def judge(console: str, timed_out: bool, options: Options) -> int:
    messages = list(log.parse_console(console))
    status = log.exit_status(messages)
    if status is None:
        last = "\n".join(message.text for message in messages[-100:])
        if timed_out:
            say(f"stopped the guest after {options.timeout:g} s. Its console ends:\n{last}")
            return TIMED_OUT
        raise LabError("the guest stopped early. Its console ends:", last)
    if found := log.complaints(messages, options.allow, booting=True):
        raise LabError(
            f"the command exited with {status}, but the kernel complained:", "\n".join(found)
        )
    return status


def run(options: Options) -> int:
    target = targets.find(options.arch, options.kernel)
    if options.overlay and not target.machine.devicetree:
        raise LabError(f"{options.arch} has no device tree to overlay; add --arch arm64")
    built = stock.fetch(target) if isinstance(target, targets.Stock) else kernel.build(target)
    installed = modules.build(built)
    programs = userland.build(target.machine)
    userland.compile_tests(options.command)
    with tempfile.TemporaryDirectory(prefix="neat-lab-") as name:
        folder = Path(name)
        archive = initramfs.build(options, built, installed, programs, folder)
        console, timed_out = qemu.boot(built, programs, archive, options, folder)
    return judge(console, timed_out, options)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return run(options)
    except LabError as error:
        say(str(error))
        return FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Or Python would try again to flush, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
