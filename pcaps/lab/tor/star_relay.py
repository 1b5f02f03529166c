"""The two ends of an obfs-star link, which sit between obfs4proxy and the wire."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from pcaps.lab.tor.star_code import StarCode

READ_BYTES = 65536


def _encode(code: StarCode, plain: socket.socket, coded: socket.socket) -> None:
    with suppress(OSError):
        while data := plain.recv(READ_BYTES):
            for packet in code.encode(data):
                coded.sendall(packet)
    with suppress(OSError):
        coded.shutdown(socket.SHUT_WR)


def _relay(code: StarCode, plain: socket.socket, coded: socket.socket) -> None:
    with plain, coded:
        for end in (plain, coded):
            end.settimeout(120)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        encoder = threading.Thread(target=_encode, args=(code, plain, coded), daemon=True)
        encoder.start()
        rest = b""
        with suppress(OSError):
            while received := coded.recv(READ_BYTES):
                data, rest = code.decode(rest + received)
                plain.sendall(data)
        with suppress(OSError):
            plain.shutdown(socket.SHUT_RDWR)
        encoder.join()


def serve(
    code: StarCode, listener: socket.socket, onward: Callable[[], socket.socket], accepts_coded: bool
) -> None:
    """In the background, join each connection that `listener` accepts to a new one from `onward`."""

    def join(accepted: socket.socket) -> None:
        plain, coded = (onward(), accepted) if accepts_coded else (accepted, onward())
        _relay(code, plain, coded)

    def accept() -> None:
        while True:
            threading.Thread(target=join, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
