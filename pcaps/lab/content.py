"""The text, files and certificates that the lab's servers hand out."""

import random
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pcaps.lab.model import Lab, Server
from pcaps.lab.net.network import DOMAIN

NAT_PROBE_NAME = "snowflake-broker.torproject.net"
KEY_TYPES = ("ec", "rsa:2048", "rsa:3072")


@cache
def _library() -> bytes:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return b"".join(path.read_bytes() for path in sources).decode("ascii", "ignore").encode()


def text(size: int, rng: random.Random) -> bytes:
    """A stretch of real text: the source of Python's standard library."""
    start = rng.randrange(len(_library()) - size)
    return _library()[start : start + size]


def files(lab: Lab) -> Path:
    """A folder with SIZE.bin, SIZE.txt and a page SIZE.html with three images for each transfer size."""
    folder = lab.subfolder("files")
    rng = random.Random()
    for size in set(lab.sizes):
        (folder / f"{size}.bin").write_bytes(rng.randbytes(size))
        (folder / f"{size}.txt").write_bytes(text(size, rng))
        images = [f"{size}-{index}.jpg" for index in range(3)]
        for image in images:
            (folder / image).write_bytes(rng.randbytes(size // 4))
        tags = "".join(f'<img src="{image}">' for image in images).encode()
        (folder / f"{size}.html").write_bytes(tags + b"<plaintext hidden>" + text(size // 4, rng))
    return folder


@dataclass(frozen=True)
class Certificate:
    path: Path
    key: Path


def certificate(lab: Lab, key_type: str = "ec") -> Certificate:
    """A self-signed certificate for every name in the lab."""
    folder = lab.subfolder(f"certificate-{key_type.replace(':', '')}")
    made = Certificate(folder / "certificate.pem", folder / "key.pem")
    curve = ("-pkeyopt", "ec_paramgen_curve:P-256") if key_type == "ec" else ()
    lab.core.run(
        *("openssl", "req", "-x509", "-newkey", key_type, *curve, "-nodes", "-subj", f"/CN={DOMAIN}"),
        *(
            "-addext",
            f"subjectAltName=DNS:*.{DOMAIN},DNS:{NAT_PROBE_NAME}",
            "-keyout",
            made.key,
            "-out",
            made.path,
        ),
    )
    made.key.chmod(0o644)
    return made


def certificate_of(lab: Lab, server: Server) -> Certificate:
    return lab.shared(certificate, server.variant(*KEY_TYPES))
