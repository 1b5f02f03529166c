"""Runs the `Peer` class of the module named on the command line."""

import asyncio
import importlib
import json
import sys

PATIENCE_SECONDS = 25


async def serve(module: str) -> None:
    peer = importlib.import_module(module).Peer()
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        try:
            call = getattr(peer, request["method"])(request["argument"])
            answer = {"result": await asyncio.wait_for(call, PATIENCE_SECONDS)}
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
