"""Two-way conversations in the lab's own dialects, over the kernel's TCP and UDP."""

import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from pcaps.lab.benign.dialects import ENCODINGS, Dialect, Message
from pcaps.lab.model import Lab, Program, Server, Visit, Visitor

LARGEST_DATAGRAM = 1100
Script = list[tuple[Message, bytes]]


def _receive_stream(end: socket.socket, size: int) -> None:
    while size:
        if not (received := end.recv(size)):
            raise ConnectionError("the peer closed early")
        size -= len(received)


def _receive_datagram(end: socket.socket, size: int) -> None:
    with suppress(TimeoutError):
        end.recv(size)


def _play(
    script: Script,
    client: socket.socket,
    server: socket.socket,
    receive: Callable[[socket.socket, int], None],
) -> None:
    def play(end: socket.socket) -> None:
        for message, payload in script:
            if message.from_client == (end is client):
                time.sleep(message.pause)
                end.sendall(payload)
            else:
                receive(end, len(payload))

    with client, server, ThreadPoolExecutor(2) as pool:
        list(pool.map(play, (client, server)))


def _scripts(encoding: str, server: Server, largest: int) -> Callable[[Visit], Script]:
    dialect = Dialect(server.rng)
    encode = server.variant(*ENCODINGS[encoding])
    return lambda visit: [
        (message, encode(message.size, visit.rng))
        for message in dialect.conversation(visit.size, visit.rng, largest)
    ]


def _serve_tcp(encoding: str, lab: Lab, server: Server) -> Visitor:
    script = _scripts(encoding, server, 65536)
    no_delay = server.rng.random() < 0.7
    listener = lab.core.listen(server.address, server.port)
    listener.settimeout(30)
    accepting = threading.Lock()

    def visitor(visit: Visit) -> None:
        with accepting:
            client = visit.host.connect(server.address, server.port)
            # A lost ACK leaves the connection half open until the server repeats its SYN-ACK.
            accepted, _ = listener.accept()
        for end in (client, accepted):
            end.settimeout(30)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, no_delay)
        _play(script(visit), client, accepted, _receive_stream)

    return visitor


def _serve_udp(encoding: str, lab: Lab, server: Server) -> Visitor:
    script = _scripts(encoding, server, LARGEST_DATAGRAM)

    def visitor(visit: Visit) -> None:
        client, answerer = (host.open_socket(socket.SOCK_DGRAM) for host in (visit.host, lab.core))
        answerer.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        answerer.bind((server.address, server.port))
        client.connect((server.address, server.port))
        answerer.connect(client.getsockname())
        for end in (client, answerer):
            end.settimeout(0.3)
        messages = script(visit)
        opening = next(index for index, (message, _) in enumerate(messages) if message.from_client)
        with suppress(ConnectionRefusedError):
            _play(messages[opening:], client, answerer, _receive_datagram)

    return visitor


EXCHANGES = {name: Program(f"exchange-{name}", partial(_serve_tcp, name)) for name in ENCODINGS}
DATAGRAMS = tuple(
    Program(f"datagram-{name}", partial(_serve_udp, name), proto="udp") for name in ("random", "records")
)
