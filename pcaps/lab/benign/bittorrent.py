"""BitTorrent with its stream encryption forced on, over TCP and uTP."""

import socket
from pathlib import Path
from tempfile import TemporaryDirectory

from pcaps.lab.content import files
from pcaps.lab.model import Lab, Program, Server, Visit, Visitor
from pcaps.lab.net.host import Host
from pcaps.lab.nginx import site
from pcaps.lab.peers.control import Peer, python_peer

ARIA2 = (
    *("aria2c", "--no-conf", "--quiet", "--disable-ipv6", "--enable-dht=false", "--bt-enable-lpd=false"),
    *("--enable-peer-exchange=false", "--bt-force-encryption=true"),
)


def _torrents(lab: Lab) -> dict[int, Path]:
    folder = lab.subfolder("torrents")
    torrents = {size: folder / f"{size}.torrent" for size in lab.sizes}
    for size, torrent in torrents.items():
        lab.core.run("mktorrent", "-l", 15, "-o", torrent, lab.shared(files) / f"{size}.bin")
    return torrents


def _serve_aria2(lab: Lab, server: Server) -> Visitor:
    torrents = lab.shared(_torrents)
    lab.launch(
        server,
        *(
            *ARIA2,
            f"--interface={server.address}",
            f"--listen-port={server.port}",
            f"--dir={lab.shared(files)}",
        ),
        *("--bt-seed-unverified", "--seed-ratio=0", "--max-concurrent-downloads=20", *torrents.values()),
    )
    # A tracker is a file that names the seeder.
    seeder = socket.inet_aton(server.address) + server.port.to_bytes(2, "big")
    (lab.shared(files) / server.name).write_bytes(b"d8:intervali900e5:peers6:" + seeder + b"e")
    tracker = f"--bt-tracker=http://{lab.shared(site)}/{server.name}"

    def visitor(visit: Visit) -> None:
        with TemporaryDirectory(dir=visit.host.folder) as folder:
            visit.host.run(*ARIA2, tracker, f"--dir={folder}", "--seed-time=0", torrents[visit.size])

    return visitor


def _libtorrent(_: Lab, host: Host) -> Peer:
    return python_peer(host, "torrent_libtorrent")


def _serve_libtorrent(lab: Lab, server: Server) -> Visitor:
    torrents = {size: str(path) for size, path in lab.shared(_torrents).items()}
    transport = {"transport": server.program.proto}
    job = {"listen": server.endpoint, "torrents": list(torrents.values()), "folder": str(lab.shared(files))}
    host = lab.network.add_host(server.address)
    lab.shared(_libtorrent, host).call("seed", job | transport)
    host.await_port(server.address, server.port)

    def visitor(visit: Visit) -> None:
        listen = f"{visit.host.address}:{visit.rng.randrange(10000, 32000)}"
        job = {"listen": listen, "torrent": torrents[visit.size], "seeder": (server.address, server.port)}
        lab.shared(_libtorrent, visit.host).call("fetch", job | transport)

    return visitor


ARIA2_TCP = Program("aria2", _serve_aria2, (6881,), lowest_port=1024)
LIBTORRENT_TCP = Program("libtorrent-tcp", _serve_libtorrent, (6881,), own_host=True)
LIBTORRENT_UTP = Program("libtorrent-utp", _serve_libtorrent, (6881,), "udp", own_host=True)
