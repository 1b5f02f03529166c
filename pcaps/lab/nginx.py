"""nginx, as a web server under study and as the site behind the tunnels."""

from pathlib import Path

from pcaps.lab.content import Certificate, certificate, files
from pcaps.lab.model import Lab

SITE = "198.19.0.80"


def start_nginx(
    lab: Lab, folder: Path, address: str, port: int, tls: Certificate | None, body: str, flags: str = ""
) -> None:
    keys = f"ssl_certificate {tls.path}; ssl_certificate_key {tls.key};" if tls else ""
    config = folder / f"nginx-{port}.conf"
    config.write_text(f"""
        daemon off; master_process off; pid {config}.pid; error_log stderr; events {{}}
        http {{
            include /etc/nginx/mime.types; access_log off; ssl_protocols TLSv1.2 TLSv1.3;
            server {{
                listen {address}:{port} {"ssl" if tls else ""} {flags}; {keys}
                root {lab.shared(files)}; {body}
            }}
        }}""")
    lab.core.start("nginx", "-e", "stderr", "-c", config)
    lab.core.await_port(address, port)


def site(lab: Lab) -> str:
    """Serves the lab's files over HTTP and HTTPS at an address that carries no label."""
    folder = lab.subfolder("site")
    lab.network.add_address(SITE)
    start_nginx(lab, folder, SITE, 80, None, "")
    start_nginx(lab, folder, SITE, 443, lab.shared(certificate, "ec"), "", "http2")
    return SITE
