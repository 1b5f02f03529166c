"""Shadowsocks, carrying HTTP and HTTPS. It stays out of the corpus, so that no model knows it."""

from pcaps.lab.model import Lab, Program, Server, Visit, Visitor
from pcaps.lab.net.host import RESOLVER, stop
from pcaps.lab.net.network import name_of
from pcaps.lab.nginx import site

CIPHERS = ("chacha20-ietf-poly1305", "aes-256-gcm", "aes-128-gcm")
SOCKS_PORT = 1080


def _serve(lab: Lab, server: Server) -> Visitor:
    server.detail = server.variant(*CIPHERS)
    password = server.rng.randbytes(12).hex()
    options = ("-s", server.address, "-p", server.port, "-m", server.detail, "-k", password)
    target = name_of(lab.shared(site))
    lab.launch(server, "ss-server", *options, "-d", RESOLVER)

    def visitor(visit: Visit) -> None:
        scheme = visit.rng.choice(("http", "https"))
        visit.client = f"curl-{scheme}"
        entrance = visit.host.start("ss-local", *options, "-b", "127.0.0.1", "-l", SOCKS_PORT)
        try:
            visit.host.await_port("127.0.0.1", SOCKS_PORT)
            url = f"{scheme}://{target}/{visit.size}.{visit.rng.choice(('bin', 'txt', 'html'))}"
            visit.host.run("curl", "-sSfk", "-x", f"socks5h://127.0.0.1:{SOCKS_PORT}", url)
        finally:
            stop(entrance)

    return visitor


SHADOWSOCKS = Program("shadowsocks-libev", _serve, (8388, 443), label="shadowsocks")
