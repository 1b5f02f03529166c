"""Remembers which flows have been counted, in 8 bytes a flow."""

from collections.abc import Callable, Hashable

import numpy as np

Shelf = tuple[int, bool]
"""A bucket of identities, and whether their evidence was a flow's shape."""


class Ledger:
    """Each shelf is a few sorted runs, each at least twice as long as the next."""

    def __init__(self, stored: Callable[[Shelf], np.ndarray] = lambda _: np.empty(0, np.uint64)) -> None:
        self._stored = stored
        self._runs: dict[Hashable, list[np.ndarray]] = {}
        self.changed: set[Shelf] = set()

    def admit(self, identities: np.ndarray, buckets: np.ndarray, shape: bool) -> np.ndarray:
        """Which flows are new; they are not from now on. A flow's shape outranks its row in conn.log."""
        order = np.argsort(identities)
        offsets = buckets[order] - buckets.min(initial=np.iinfo(buckets.dtype).max)
        narrow = offsets.astype(np.min_scalar_type(offsets.max(initial=0)))  # which NumPy sorts by radix
        order = order[np.argsort(narrow, kind="stable")]
        new = np.zeros(len(order), bool)
        for rows in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1) if len(order) else ():
            bucket, own = int(buckets[rows[0]]), identities[rows]
            fresh = np.concatenate([[True], own[1:] != own[:-1]])
            for run in self._shelf((bucket, True)) + ([] if shape else self._shelf((bucket, False))):
                fresh &= run.take(np.searchsorted(run, own), mode="clip") != own
            if fresh.any():
                new[rows] = fresh
                self._add((bucket, shape), own[fresh])
        return new

    def take(self, shelf: Shelf) -> np.ndarray:
        """All of a shelf, sorted, to be stored. It leaves memory."""
        self.changed.discard(shelf)
        return _merged(self._runs.pop(shelf))

    def _shelf(self, shelf: Shelf) -> list[np.ndarray]:
        if shelf not in self._runs:
            self._runs[shelf] = [run] if len(run := self._stored(shelf)) else []
        return self._runs[shelf]

    def _add(self, shelf: Shelf, run: np.ndarray) -> None:
        runs = self._shelf(shelf)
        while runs and len(runs[-1]) < 2 * len(run):
            run = _merged([runs.pop(), run])
        runs.append(run)
        self.changed.add(shelf)


def _merged(runs: list[np.ndarray]) -> np.ndarray:
    merged = np.concatenate(runs)
    merged.sort(kind="stable")  # which only has to merge the runs
    return merged
