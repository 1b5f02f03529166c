"""Records the lab's captures, then makes the committed captures and the corpus from them."""

import argparse
import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pcaps.lab.net.host import LabError
from pcaps.lab.record import record
from pcaps.lab.requirements import check_requirements
from pcaps.lab.rounds import ROUNDS


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pcaps.lab", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("lab-out"), help="folder for raw captures (lab-out)")
    parser.add_argument("--zeek", default="zeek", help="the Zeek program (zeek on PATH)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rounds at a time (one a core)")
    parser.add_argument("--round", choices=ROUNDS, metavar="NAME", help="only record one of: %(choices)s")
    return parser.parse_args()


def _record_missing(out: Path, jobs: int) -> None:
    def record_apart(name: str) -> bool:
        return (
            subprocess.run([sys.executable, "-m", "pcaps.lab", "--out", out, "--round", name]).returncode == 0
        )

    missing = [name for name in ROUNDS if not (out / f"{name}.pcap").exists()]
    if missing:
        check_requirements()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            failed = [
                name for name, ok in zip(missing, pool.map(record_apart, missing), strict=True) if not ok
            ]
        finally:
            pool.shutdown(cancel_futures=True)
    if failed:
        raise LabError(f"these rounds failed, and a second run repeats only them: {', '.join(failed)}")


def main() -> None:
    arguments = _arguments()
    name = arguments.round or "lab"
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name}: %(message)s", datefmt="%X")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out = arguments.out.resolve()
    try:
        if arguments.round:
            check_requirements()
            record(ROUNDS[name], out)
        else:
            if not (zeek := shutil.which(arguments.zeek)):
                raise LabError(f"{arguments.zeek} was not found; name the program with --zeek")
            _record_missing(out, arguments.jobs)
            from pcaps.lab.publish import publish  # A single round starts without the table libraries.

            publish(out, str(Path(zeek).resolve()))
    except LabError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{name}: interrupted")


if __name__ == "__main__":
    main()
