"""The demo capture, the logs that Zeek 8.2.2 wrote of it, and new logs made of their rows."""

import gzip
import json
from pathlib import Path

ROOT = Path(__file__).parent.parent
DEMO = ROOT / "pcaps" / "demo.pcap"
LABELS = ROOT / "pcaps" / "labels.csv"
WRITTEN = ROOT / "tests" / "zeek-logs"
BRIDGES = {("198.19.100.1", 873), ("198.19.100.2", 9001)}


def written(name):
    return gzip.decompress((WRITTEN / f"{name}.log.gz").read_bytes()).decode()


class Log:
    """A TSV log whose rows are dicts of text."""

    def __init__(self, name="flow_shape"):
        lines = written(name).splitlines()
        self.head = [line for line in lines if line.startswith("#") and not line.startswith("#close")]
        self.names = self.head[-2].split("\t")[1:]
        self.rows = [dict(zip(self.names, line.split("\t"), strict=True)) for line in lines if line[0] != "#"]

    def text(self, rows=None):
        body = ["\t".join(row.values()) for row in (self.rows if rows is None else rows)]
        return "\n".join([*self.head, *body]) + "\n"

    def write(self, path, rows=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        data = self.text(rows).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path


def later(rows, seconds):
    return [row | {"ts": f"{float(row['ts']) + seconds:.6f}"} for row in rows]


def to(rows, host):
    return [row for row in rows if row["id.resp_h"] == host]


def results(done):
    """The rows of a command's `--format json`."""
    return [json.loads(line) for line in done.stdout.splitlines()]


def servers(rows):
    return {(row["host"], row["port"]) for row in rows}
