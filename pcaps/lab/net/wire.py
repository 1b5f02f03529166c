"""Carries frames between pairs of tap devices, with delay and loss.

It runs as a process of its own. Unlike wirefilter it passes offloaded frames whole, and it needs no netem.
Each argument is one direction of a link: SOURCE_FD,SINK_FD,DELAY_SECONDS,LOSS.
"""

import heapq
import itertools
import os
import random
import select
import sys
import time
from contextlib import suppress

LARGEST_FRAME = 70_000


def carry(routes: dict[int, tuple[int, float, float]]) -> None:
    poller = select.epoll()
    for source in routes:
        poller.register(source, select.EPOLLIN)
    in_flight: list[tuple[float, int, int, bytes]] = []
    order = itertools.count()
    while True:
        ready = poller.poll(max(0.0, in_flight[0][0] - time.monotonic()) if in_flight else None)
        now = time.monotonic()
        for source, _ in ready:
            sink, delay, loss = routes[source]
            with suppress(BlockingIOError):
                while frame := os.read(source, LARGEST_FRAME):
                    if random.random() >= loss:
                        heapq.heappush(in_flight, (now + delay, next(order), sink, frame))
        while in_flight and in_flight[0][0] <= now:
            _, _, sink, frame = heapq.heappop(in_flight)
            os.write(sink, frame)


if __name__ == "__main__":
    fields = [argument.split(",") for argument in sys.argv[1:]]
    carry({int(source): (int(sink), float(delay), float(loss)) for source, sink, delay, loss in fields})
