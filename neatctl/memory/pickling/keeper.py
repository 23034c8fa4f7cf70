"""A program that keeps an exited process's pickled buffers, while anyone is left to collect them.

It is run by its path and needs only the standard library, so that it starts at once. Its
arguments are fds: the sender's listening socket, the socket from which the buffers come, and the
sentinel of each process that may collect.
"""

import contextlib
import os
import resource
import select
import socket
import sys

_PACKET_BYTES = 4096
_PACKET_FDS = 8
_CLIENT_SECONDS = 5


def main(listener_fd: int, sender_fd: int, *sentinels: int) -> None:
    most_fds = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_fds, most_fds))
    listener, sender = socket.socket(fileno=listener_fd), socket.socket(fileno=sender_fd)

    # The fds in a packet of neat_buffer_send() hold its buffer.
    packets = {}
    while (packet := socket.recv_fds(sender, _PACKET_BYTES, _PACKET_FDS)[:2])[0]:
        packets[sender.recv(_PACKET_BYTES)] = packet
        sender.send(b"\0")

    poller, collectors = select.poll(), len(sentinels)
    poller.register(listener, select.POLLIN)
    for sentinel in sentinels:
        poller.register(sentinel, select.POLLHUP)
    while packets and collectors:
        for fd, _ in poller.poll():
            if fd != listener_fd:
                poller.unregister(fd)
                collectors -= 1
                continue
            with contextlib.suppress(OSError, KeyError), listener.accept()[0] as client:
                client.settimeout(_CLIENT_SECONDS)
                data, fds = packets.pop(client.recv(_PACKET_BYTES))
                try:
                    socket.send_fds(client, [data], fds)
                finally:
                    for held in fds:
                        os.close(held)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
