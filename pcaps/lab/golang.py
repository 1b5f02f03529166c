"""Builds the Go programs that Debian ships no binary of: Snowflake's server side, and the pion peer."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from pcaps.lab.model import Lab
from pcaps.lab.net.host import LabError
from pcaps.lab.peers.control import FOLDER

DEBIAN_GO = "/usr/share/gocode"
SNOWFLAKE = "git.torproject.org/pluggable-transports/snowflake.git"
SOURCES = "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} {release} main\n"
STUN = "198.19.0.78:3478"

# The broker's statistics need two libraries that Debian lacks, and the server a newer goptlib.
EDITS = (
    ("broker/metrics.go", r'\t"gitlab.torproject.org/\S+/geoip"\n', ""),
    ("broker/metrics.go", r"\*geoip\.Geoip", "interface{ GetCountryByAddr(net.IP) (string, bool) }"),
    ("broker/metrics.go", r"m\.geoipdb, err = geoip\.New\(.*", ""),
    ("broker/metrics.go", r'\t"\S+/sinkcluster"\n', ""),
    ("broker/metrics.go", r"\*sinkcluster\.ClusterWriter", "interface{ AddIPToSet(string) }"),
    ("broker/broker.go", r'\t"\S+/ipsetsink\S*"\n', ""),
    ("broker/broker.go", r'(?s)\tif ipCountFilename != "" \{.*?\n\t\}\n', ""),
    ("server/server.go", r"DialOrWithDialer\(&dialer, ", "DialOr("),
    ("server/server.go", r"or\.\(\*net\.TCPConn\)", "or"),
    ("probetest/probetest.go", r'"stun:[^"]+"', f'"stun:{STUN}"'),
)


def _build(target: Path, source: Path, *go_path: Path) -> None:
    env = {
        **os.environ,
        "GO111MODULE": "off",
        "GOFLAGS": "",
        "GOPATH": ":".join(map(str, (*go_path, DEBIAN_GO))),
    }
    target.parent.mkdir(exist_ok=True)
    subprocess.run(
        ["/usr/bin/go", "build", "-o", target, f"./{source.name}"], cwd=source.parent, env=env, check=True
    )


def _fetch_snowflake(folder: Path) -> Path:
    """Debian's source package, from the mirror that apt already uses and without touching apt's own lists."""
    query = [
        "apt-get",
        "indextargets",
        "--format",
        "$(REPO_URI) $(RELEASE)",
        "Origin: Debian",
        "Label: Debian",
    ]
    mirror, release = min(subprocess.check_output(query, text=True).splitlines()).split()
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources.list").write_text(SOURCES.format(mirror=mirror, release=release))
    apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-"]
    apt += [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "source", "snowflake"], cwd=folder, check=True)
    return next(folder.glob("snowflake-*/"))


def snowflake_tools(lab: Lab) -> Path:
    """The folder that holds `broker`, `server` and `probetest`."""
    missing = [name for name in ("broker", "server", "probetest") if not (lab.tools / name).exists()]
    if missing:
        with TemporaryDirectory() as work:
            source = Path(work, "src", SNOWFLAKE, "v2")
            shutil.copytree(_fetch_snowflake(Path(work)), source)
            for name, pattern, replacement in EDITS:
                edited, count = re.subn(pattern, replacement, (source / name).read_text())
                if not count:
                    raise LabError(f"{name} is not as in Snowflake 2.5.1: no match for {pattern}")
                (source / name).write_text(edited)
            for name in missing:
                _build(lab.tools / name, source / name, Path(work))
    return lab.tools


def pion_peer(lab: Lab) -> Path:
    target = lab.tools / "pion-peer"
    _build(target, FOLDER / "webrtc_pion.go")
    return target
