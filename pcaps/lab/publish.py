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
CORPUS_FOLDER = PCAPS / "corpus"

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
    _write_labels([capture], PCAPS / f"{capture.stem}-labels.csv")


def write_round(capture: Path, zeek: str) -> None:
    flows = round_flows(capture, zeek)
    CORPUS_FOLDER.mkdir(exist_ok=True)
    flows.write_parquet(CORPUS_FOLDER / f"{capture.stem}.parquet", compression="zstd", compression_level=15)
    log.info("%s: %d flows to %d servers", capture.stem, len(flows), flows["server"].n_unique())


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
    for capture in captures:
        write_round(capture, zeek)
    _write_labels(captures, CORPUS_FOLDER / "labels.csv")
    _report_leaks([*captures, demo, unseen])
