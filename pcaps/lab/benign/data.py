"""Databases, a message broker and DNS."""

import shutil
from functools import partial
from pathlib import Path

from pcaps.lab.content import files, text
from pcaps.lab.model import Lab, Program, Server, Visit, Visitor
from pcaps.lab.net.network import DNSMASQ, DOMAIN, name_of

AS_NOBODY = ("unshare", "--ipc", "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")


def _value(server: Server, visit: Visit, size: int) -> bytes:
    """Servers take turns at storing sealed blobs and plain text."""
    return visit.rng.randbytes(size) if server.variant(True, True, False) else text(size, visit.rng)


def _serve_postgres(lab: Lab, server: Server) -> Visitor:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    shutil.chown(server.folder, "nobody")
    data = server.folder / "data"
    lab.core.run(*AS_NOBODY, programs / "initdb", "-N", "-U", "lab", "-A", "trust", data)
    (data / "pg_hba.conf").write_text("host all all 198.18.0.0/16 trust\n")
    lab.launch(
        server,
        *(*AS_NOBODY, programs / "postgres", "-D", data, "-h", server.address, "-p", server.port, "-k", ""),
        *("-c", "shared_memory_type=mmap", "-c", "dynamic_shared_memory_type=mmap", "-c", "autovacuum=off"),
    )

    def visitor(visit: Visit) -> None:
        count = visit.rng.randint(1, 5)
        query = (
            f"select n, md5(random()::text), now() from generate_series(1, {visit.size // 80 // count}) n;\n"
        )
        url = f"postgresql://lab@{server.endpoint}/postgres"
        visit.host.run(programs / "psql", "-XAt", url, stdin=query.encode() * count)

    return visitor


def _serve_redis(lab: Lab, server: Server) -> Visitor:
    lab.launch(
        server,
        "redis-server",
        "--bind",
        server.address,
        "--port",
        server.port,
        "--protected-mode",
        "no",
        "--save",
        "",
    )

    def visitor(visit: Visit) -> None:
        count = visit.rng.randint(1, 6)
        values = (_value(server, visit, visit.size // count // 2).hex("x") for _ in range(count))
        commands = "".join('SET key "\\x' + value.replace("x", "\\x") + '"\nGET key\n' for value in values)
        visit.host.run("redis-cli", "-h", server.address, "-p", server.port, stdin=commands.encode())

    return visitor


def _serve_memcached(lab: Lab, server: Server) -> Visitor:
    lab.launch(server, "memcached", "-u", "nobody", "-t", 1, "-l", server.address, "-p", server.port)
    options = (f"--servers={server.endpoint}", *server.variant(("--binary",), ("--binary",), ()))
    lab.core.run("memccp", *options, "--basename", *lab.shared(files).iterdir())
    return lambda visit: visit.host.run(
        "memccat", *options, *(f"{visit.size}-{n}.jpg" for n in range(3)), f"{visit.size}.html"
    )


def _serve_mqtt(lab: Lab, server: Server) -> Visitor:
    config = server.write(
        "mosquitto.conf", f"listener {server.port} {server.address}\nallow_anonymous true\n"
    )
    lab.launch(server, "mosquitto", "-c", config)

    def visitor(visit: Visit) -> None:
        count = visit.rng.randint(1, 6)
        visit.host.run(
            *("mosquitto_pub", "-h", server.address, "-p", server.port, "-t", "sensors/1", "-s"),
            *("-q", visit.rng.randrange(3), "--repeat", count),
            stdin=_value(server, visit, visit.size // count),
        )

    return visitor


def _serve_dns(options: tuple[str, ...], lab: Lab, server: Server) -> Visitor:
    """The transfer size sets the length of a TXT record, as far as DNS allows."""
    records = (
        f"--txt-record={size}.{DOMAIN},{server.rng.randbytes(4 + size // 800).hex()}"
        for size in set(lab.sizes)
    )
    lab.launch(server, *DNSMASQ, f"--listen-address={server.address}", f"--port={server.port}", *records)

    def visitor(visit: Visit) -> None:
        name = name_of(f"198.19.200.{visit.rng.randrange(256)}")
        questions = (f"{visit.size}.{DOMAIN}", "TXT", *((name, "A", name, "AAAA") if options else ()))
        visit.host.run("kdig", f"@{server.address}", "-p", server.port, "+bufsize=1232", *options, *questions)

    return visitor


DATA = (
    Program("postgresql", _serve_postgres, (5432,)),
    Program("redis", _serve_redis, (6379,)),
    Program("memcached", _serve_memcached, (11211,)),
    Program("mosquitto", _serve_mqtt, (1883,)),
    Program("dns-udp", partial(_serve_dns, ()), (53,), "udp"),
    Program("dns-tcp", partial(_serve_dns, ("+tcp", "+keepopen")), (53,)),
)
