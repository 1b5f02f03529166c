"""The lab's end of a peer's command line."""

import json
from pathlib import Path
from typing import Any

from pcaps.lab.net.host import SYSTEM_PYTHON, Host, LabError

FOLDER = Path(__file__).parent


class Peer:
    def __init__(self, host: Host, *command: object) -> None:
        self._process = host.start(*command, piped=True)

    def call(self, method: str, argument: object = None) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps({"method": method, "argument": argument}).encode() + b"\n")
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline() or '{"error": "the peer has ended"}')
        if "error" in answer:
            raise LabError(f"{method}: {answer['error']}")
        return answer["result"]


def python_peer(host: Host, script: str) -> Peer:
    """These run on Debian's Python, which has the libraries they drive."""
    return Peer(host, SYSTEM_PYTHON, "-B", FOLDER / "serve.py", script)
