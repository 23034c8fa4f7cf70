"""neatctl on a pipe or a terminal. It is forked, since an interpreter starts slowly in a guest."""

import fcntl
import os
import select
import signal
import struct
import sys
import termios
import time
import traceback

import pyte

from neatctl.cli import main


class Console:
    """With `term`, on a terminal whose `size` is by default unknown, like a serial console's."""

    def __init__(self, *arguments, term=None, size=(0, 0)):
        self.fd, theirs = os.openpty() if term else os.pipe()
        if term:
            fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
        self.raw = b""
        self._screen = pyte.Screen(size[1] or 80, size[0] or 24)
        self._stream = pyte.ByteStream(self._screen)
        self.pid = os.fork()
        if not self.pid:
            os.close(self.fd)
            _become(arguments, theirs, term)
        os.close(theirs)

    @property
    def lines(self):
        return self.raw.decode().splitlines()

    @property
    def screen(self):
        return "\n".join(line.rstrip() for line in self._screen.display)

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self._read(deadline), self.raw[-3000:]

    def shows(self, text):
        self.until(lambda: text.encode() in self.raw)

    def finish(self):
        """Read to the end, and return the exit status."""
        deadline = time.monotonic() + 120
        while self._read(deadline):
            pass
        pid, self.pid = self.pid, 0
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _read(self, deadline):
        left = deadline - time.monotonic()
        assert left > 0, self.raw[-3000:]
        assert select.select([self.fd], [], [], left)[0], self.raw[-3000:]
        try:
            data = os.read(self.fd, 65536)
        except OSError:  # How a terminal says that it has ended.
            return False
        self.raw += data
        if os.isatty(self.fd):
            self._stream.feed(data)
        return bool(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        os.close(self.fd)


def _become(arguments, fd, term):
    status = 99
    try:
        os.setsid()
        if term:
            fcntl.ioctl(fd, termios.TIOCSCTTY, 0)
            os.environ["TERM"] = term
            os.dup2(fd, 0)
        for variable in ("COLUMNS", "LINES", "NO_COLOR"):
            os.environ.pop(variable, None)
        os.dup2(fd, 1)
        os.dup2(fd, 2)
        sys.stdout = sys.__stdout__ = os.fdopen(1, "w", encoding="ascii")
        sys.stderr = os.fdopen(2, "w", 1)
        sys.argv = ["neatctl", *map(str, arguments)]
        main()
    except SystemExit as end:
        status = end.code
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
