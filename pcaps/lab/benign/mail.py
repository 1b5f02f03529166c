"""Sending and fetching mail, in the clear and under TLS."""

import base64
import random
import shutil
from functools import partial

from pcaps.lab.content import certificate_of, text
from pcaps.lab.model import Lab, Program, Server, Visitor
from pcaps.lab.net.host import SYSTEM_PYTHON


def _letter(size: int, rng: random.Random) -> bytes:
    body = text(size // 3, rng) + b"\n" + base64.encodebytes(rng.randbytes(size // 2))
    return (b"From: a@lab.test\nTo: b@lab.test\nSubject: figures\n\n" + body).replace(b"\n", b"\r\n")


def _serve_smtp(lab: Lab, server: Server) -> Visitor:
    tls = certificate_of(lab, server)
    lab.launch(
        server,
        *(SYSTEM_PYTHON, "-m", "aiosmtpd", "-n", "-l", server.endpoint, "-c", "aiosmtpd.handlers.Sink"),
        *server.variant(("--tlscert", tls.path, "--tlskey", tls.key), ()),
    )
    return lambda visit: visit.host.run(
        *("curl", "-sSk", "--ssl", f"smtp://{server.authority}/client", "-T", "-"),
        *("--mail-from", "a@lab.test", "--mail-rcpt", "b@lab.test"),
        stdin=_letter(visit.size, visit.rng),
    )


def _serve_mailbox(protocol: str, lab: Lab, server: Server) -> Visitor:
    """Each transfer size is a user with one letter."""
    for size in set(lab.sizes):
        inbox = server.folder / "mail" / str(size) / "new"
        inbox.mkdir(parents=True)
        (inbox / "letter").write_bytes(_letter(size, server.rng))
    for path in (server.folder / "mail").rglob("*"):
        shutil.chown(path, "nobody")
    tls = certificate_of(lab, server)
    scheme, other = server.variant((f"{protocol}s", protocol), (protocol, f"{protocol}s"))
    config = server.write(
        "dovecot.conf",
        f"""
        base_dir = {server.folder}/run
        state_dir = {server.folder}/state
        log_path = /dev/stderr
        protocols = {protocol}
        listen = {server.address}
        ssl_cert = <{tls.path}
        ssl_key = <{tls.key}
        disable_plaintext_auth = no
        mail_location = maildir:{server.folder}/mail/%u
        passdb {{
            driver = static
            args = password=lab
        }}
        userdb {{
            driver = static
            args = uid=nobody gid=nogroup
        }}
        service {protocol}-login {{
            service_count = 0
            inet_listener {scheme} {{
                port = {server.port}
            }}
            inet_listener {other} {{
                port = 0
            }}
        }}
        """,
    )
    lab.launch(server, "dovecot", "-F", "-c", config)
    url = f"{scheme}://{server.authority}/{'INBOX;UID=1' if protocol == 'imap' else 1}"
    return lambda visit: visit.host.run("curl", "-sSk", "-u", f"{visit.size}:lab", url)


MAIL = (
    Program("aiosmtpd", _serve_smtp, (25, 587)),
    Program("dovecot-imap", partial(_serve_mailbox, "imap"), (993,)),
    Program("dovecot-pop3", partial(_serve_mailbox, "pop3"), (995,)),
)
