"""Two-way conversations in the lab's own dialects, over the kernel's TCP and UDP."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from pcaps.lab.benign.dialects import ENCODINGS, Dialect, Message, mixture
from pcaps.lab.content import certificate_of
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

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(play, (client, server)))


def _scripts(encoding: str, server: Server, largest: int) -> Callable[[Visit], Script]:
    mixed = encoding not in ENCODINGS
    dialect = Dialect(server.rng, terse=mixed and server.variant(True, False))
    encoding_of = mixture(server.rng) if mixed else lambda *_: server.variant(*ENCODINGS[encoding])
    return lambda visit: [
        (message, encoding_of(place, message)(message.size, visit.rng))
        for place, message in enumerate(dialect.conversation(visit.size, visit.rng, largest))
    ]


def _play_tls(lab: Lab, server: Server) -> Callable[[Script, socket.socket, socket.socket], None]:
    """Plays a script that turns to TLS at once, or after a few messages in the clear."""
    tls = certificate_of(lab, server)
    serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    serving.load_cert_chain(tls.path, tls.key)
    serving.num_tickets = server.rng.randint(0, 2)
    calling.load_verify_locations(tls.path)
    calling.check_hostname = False
    calling.maximum_version = server.rng.choice((ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3))
    calling.set_ciphers(server.rng.choice(("DEFAULT", "ECDHE+AESGCM", "ECDHE+CHACHA20", "ECDHE+AES+SHA256")))
    in_clear = server.rng.choice((0, 0, 0, 1, 2, 3))

    def play(script: Script, client: socket.socket, accepted: socket.socket) -> None:
        _play(script[:in_clear], client, accepted, _receive_stream)
        with ThreadPoolExecutor(1) as pool:
            answering = pool.submit(serving.wrap_socket, accepted, server_side=True)
            with calling.wrap_socket(client) as near, answering.result() as far:
                _play(script[in_clear:], near, far, _receive_stream)

    return play


def _serve_tcp(encoding: str, lab: Lab, server: Server) -> Visitor:
    script = _scripts(encoding, server, 65536)
    play = _play_tls(lab, server) if encoding == "tls" else partial(_play, receive=_receive_stream)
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
        with client, accepted:
            play(script(visit), client, accepted)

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
        with client, answerer, suppress(ConnectionRefusedError):
            _play(messages[opening:], client, answerer, _receive_datagram)

    return visitor


EXCHANGES = {name: Program(f"exchange-{name}", partial(_serve_tcp, name)) for name in ENCODINGS}
MIXED, MIXED_TLS = (Program(f"exchange-{name}", partial(_serve_tcp, name)) for name in ("mixed", "tls"))
DATAGRAMS = tuple(
    Program(f"datagram-{name}", partial(_serve_udp, name), proto="udp") for name in ("random", "records")
)
