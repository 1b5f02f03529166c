"""Writes what the repository keeps: two small captures and the corpus, each with its labels."""

import json
import logging
import subprocess
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from pcaps.lab.corpus import read_labels, round_flows
from pcaps.lab.net.host import RESOLVER
from pcaps.lab.rounds import CORPUS, DEMO, UNSEEN

PCAPS = Path(__file__).parents[1]

log = logging.getLogger(__name__)


def _write_labels(captures: Sequence[Path], path: Path) -> None:
    pl.concat(map(read_labels, captures)).write_csv(path)


def _without_lookups(capture: Path) -> bytes:
    command = ["tcpdump", "-r", str(capture), "-w", "-", f"not host {RESOLVER}"]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL)


def _write_demo(capture: Path) -> None:
    (PCAPS / "demo.pcap").write_bytes(_without_lookups(capture))
    _write_labels([capture], PCAPS / "labels.csv")


def write_unseen(capture: Path) -> None:
    packed = subprocess.check_output(["zstd", "-19", "-c"], input=_without_lookups(capture))
    (PCAPS / f"{capture.name}.zst").write_bytes(packed)
    _write_labels([capture], PCAPS / f"{capture.stem}.labels.csv")


def write_corpus(captures: Sequence[Path], zeek: str) -> None:
    folder = PCAPS / "corpus"
    folder.mkdir(exist_ok=True)
    flows = pl.concat(round_flows(capture, zeek) for capture in captures)
    flows.write_parquet(folder / "flows.parquet", compression="zstd", compression_level=15)
    _write_labels(captures, folder / "labels.csv")
    for label, count, servers in (
        flows.group_by("label").agg(pl.len(), pl.n_unique("server")).sort("label").rows()
    ):
        log.info("%s: %d flows to %d servers", label, count, servers)


def _report_leaks(captures: Sequence[Path]) -> None:
    checks = [json.loads(capture.with_suffix(".leaks.json").read_text()) for capture in captures]
    names = sorted({name for check in checks for name in check["outside_names"]})
    packets = sum(check["unroutable_packets"] for check in checks)
    log.info("leak check: %d packets had no route; outside names asked for: %s", packets, names or "none")


def publish(out: Path, zeek: str) -> None:
    demo, unseen, *captures = (out / f"{plan.name}.pcap" for plan in (DEMO, UNSEEN, *CORPUS))
    _write_labels([*captures, demo, unseen], out / "labels.csv")
    write_unseen(unseen)
    _write_demo(demo)
    write_corpus(captures, zeek)
    _report_leaks([*captures, demo, unseen])
