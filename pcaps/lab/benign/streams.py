"""Files sent raw, encrypted or compressed, and tools that look random from their first byte."""

import os
import threading
from functools import partial
from pathlib import Path

from pcaps.lab.content import files
from pcaps.lab.model import Lab, Program, Server, Visit, Visitor
from pcaps.lab.net.host import Host, wait_until
from pcaps.lab.nginx import site

FILTERS = {
    "openssl-enc": "openssl enc -aes-256-ctr -K $(openssl rand -hex 32) -iv 00000000000000000000000000000000",
    "gzip": "gzip -1",
    "zstd": "zstd -q",
    "base64": "gzip -1 | base64",
}


def _serve_filtered(command: str, lab: Lab, server: Server) -> Visitor:
    """The server sends a file, takes one, or sends back the one it takes."""
    folder = lab.shared(files)
    server.detail, script = server.variant(
        ("download", f"read size; cat {folder}/$size.txt | {command}"),
        ("upload", "cat > /dev/null"),
        ("both ways", command),
        ("upload with receipt", "openssl sha256 -binary"),
    )
    handler = server.write("handler", script)
    listen = f"TCP-LISTEN:{server.port},bind={server.address},fork,reuseaddr"
    lab.launch(server, "socat", "-t", 30, listen, f"EXEC:sh {handler}")
    carriers = (f"socat -t 30 - TCP:{server.endpoint}", f"nc.openbsd -N {server.address} {server.port}")

    def visitor(visit: Visit) -> None:
        download = server.detail == "download"
        source = f"echo {visit.size}" if download else f"cat {folder}/{visit.size}.txt | {command}"
        visit.host.run("sh", "-c", f"{source} | {visit.rng.choice(carriers)}")

    return visitor


def _serve_spiped(lab: Lab, server: Server) -> Visitor:
    key = server.folder / "key"
    key.write_bytes(os.urandom(32))
    target = f"[{lab.shared(site)}]:{server.variant(80, 443)}"
    address = f"[{server.address}]:{server.port}"
    lab.launch(server, "spiped", "-d", "-F", "-s", address, "-t", target, "-k", key)

    def visitor(visit: Visit) -> None:
        entrance = lab.shared(open_entrance, visit.host)
        url = f"{server.variant('http', 'https')}://site/{visit.size}.txt"
        visit.host.run("curl", "-sSfk", "--unix-socket", entrance, url)

    def open_entrance(_: Lab, host: Host) -> Path:
        entrance = server.folder / host.address
        host.start("spiped", "-e", "-F", "-s", entrance, "-t", address, "-k", key)
        wait_until(entrance.exists, "spiped")
        return entrance

    return visitor


def _serve_iperf(lab: Lab, server: Server) -> Visitor:
    lab.launch(server, "iperf3", "-s", "-B", server.address, "-p", server.port)
    one_at_a_time = threading.Lock()
    options = ("-l", server.variant(1000, 8192, 300), *server.variant((), ("-R",)))

    def visitor(visit: Visit) -> None:
        with one_at_a_time:
            lab.core.await_port(server.address, server.port)
            visit.host.run("iperf3", "-c", server.address, "-p", server.port, "-n", visit.size, *options)

    return visitor


FILTERED = tuple(
    Program(f"socat-{name}", partial(_serve_filtered, command)) for name, command in FILTERS.items()
)
SPIPED = Program("spiped", _serve_spiped)
IPERF = Program("iperf3", _serve_iperf, (5201,))
