"""Remote shells and file copies."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pcaps.lab.content import files
from pcaps.lab.model import Lab, Program, Server, Visit, Visitor

KEY_EXCHANGES = ("curve25519-sha256", "ecdh-sha2-nistp256", "diffie-hellman-group14-sha256")
CIPHERS = ("chacha20-poly1305@openssh.com", "aes128-ctr", "aes256-gcm@openssh.com")


def _serve_ssh(lab: Lab, server: Server) -> Visitor:
    key = server.folder / "key"
    lab.core.run("ssh-keygen", "-q", "-t", server.variant("ed25519", "ecdsa"), "-N", "", "-f", key)
    Path("/run/sshd").mkdir(exist_ok=True)
    config = server.write(
        "sshd_config",
        f"ListenAddress {server.endpoint}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        f"PidFile none\nUsePAM no\nPasswordAuthentication no\nMaxStartups 50\nSetEnv HOME={server.folder}\n"
        "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n",
    )
    lab.launch(server, "/usr/sbin/sshd", "-D", "-e", "-f", config)

    def visitor(visit: Visit) -> None:
        path = lab.shared(files) / f"{visit.size}.txt"
        ends = (path, f"{server.address}:{server.folder}/upload"), (f"{server.address}:{path}", "download")
        visit.host.run(
            *("scp", "-F", "/dev/null", "-i", key, "-P", server.port, "-c", visit.rng.choice(CIPHERS)),
            *("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oBatchMode=yes"),
            f"-oKexAlgorithms={visit.rng.choice(KEY_EXCHANGES)}",
            *visit.rng.choice(ends),
        )

    return visitor


def _serve_rsync(lab: Lab, server: Server) -> Visitor:
    config = server.write("rsyncd.conf", f"reverse lookup = no\n[files]\npath = {lab.shared(files)}\n")
    lab.launch(
        server,
        *("rsync", "--daemon", "--no-detach", f"--config={config}", "--log-file=/dev/stderr"),
        *(f"--address={server.address}", f"--port={server.port}"),
    )
    flags = server.variant("-IW", "-IWz", "-Iz")
    return lambda visit: visit.host.run(
        "rsync", flags, f"rsync://{server.endpoint}/files/{visit.size}.txt", "copy"
    )


def _repository(lab: Lab) -> Path:
    """One branch for each transfer size, holding the file of that size."""
    folder = lab.subfolder("repository")
    lab.core.run("git", "init", "-q", "--bare", folder)
    for size in set(lab.sizes):
        header = f"commit refs/heads/{size}\ncommitter Lab <lab@lab.test> 0 +0000\n"
        header += f"data 0\nM 644 inline file\ndata {size}\n"
        content = (lab.shared(files) / f"{size}.txt").read_bytes()
        lab.core.run("git", "-C", folder, "fast-import", "--quiet", stdin=header.encode() + content)
    return folder


def _serve_git(lab: Lab, server: Server) -> Visitor:
    folder = lab.shared(_repository)
    lab.launch(
        server, "git", "daemon", "--export-all", f"--listen={server.address}", f"--port={server.port}", folder
    )

    def visitor(visit: Visit) -> None:
        with TemporaryDirectory(dir=visit.host.folder) as clone:
            visit.host.run(
                *("git", "clone", "-q", "--bare", "--template=", "--single-branch", "-b", visit.size),
                *(f"git://{server.endpoint}{folder}", clone),
            )

    return visitor


REMOTE = (
    Program("openssh", _serve_ssh, (22,)),
    Program("rsync", _serve_rsync, (873,)),
    Program("git", _serve_git, (9418,)),
)
