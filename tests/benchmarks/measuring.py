"""Times whole processes, with the sides of a comparison taking turns."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: int

    def __str__(self):
        return f"{self.wall:.2f} s, {self.cpu:.1f} s of CPU, {self.memory / 1e6:.0f} MB"


def run(*command, cwd=None, env=None):
    """Of a process and its workers. Memory is the peak of the sum of their resident sets."""
    before, start, memory = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    options = {"cwd": cwd, "env": os.environ | (env or {}), "stdout": subprocess.DEVNULL}
    with (
        tempfile.TemporaryFile("w+") as errors,
        psutil.Popen(list(map(str, command)), stderr=errors, **options) as child,
    ):
        for turn in range(sys.maxsize):
            if child.poll() is not None:
                break
            with suppress(psutil.Error):
                if turn % 10 == 0:
                    memory = max(memory, sum(one.memory_info().rss for one in [child, *child.children(True)]))
            time.sleep(0.005)
        wall = time.perf_counter() - start
        if child.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    return Cost(wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), memory)


def cost_of(module, *arguments):
    return run(sys.executable, "-m", module, *arguments)


def medians(*sides, rounds=3):
    """The median cost of each side, by wall time."""
    costs = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [sorted(own)[rounds // 2] for own in costs]


def show(what, ratio, target, **costs):
    print(
        f"{what}: {ratio:.2f} (target {target})",
        *(f"  {name}: {cost}" for name, cost in costs.items()),
        sep="\n",
        flush=True,
    )
