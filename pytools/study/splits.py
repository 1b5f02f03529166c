"""Folds that keep a server, or a background capture, on one side."""

import numpy as np
import polars as pl

FOLDS = 5
_FEWEST_GROUPS = 3


def folds_of(flows: pl.DataFrame, seed: int, count: int = FOLDS) -> tuple[np.ndarray, str]:
    """Each flow's fold, and how they were made. A class with too few servers is split by time."""
    folds, rng, ways = np.zeros(len(flows), int), np.random.default_rng(seed), {}
    for (positive,), side in sorted(
        flows.with_row_index("row").partition_by("positive", as_dict=True).items()
    ):
        by_server = side["group"].n_unique() >= _FEWEST_GROUPS
        ways["the target" if positive else "benign flows"] = (
            "by server" if by_server else "by time (too few servers)"
        )
        if not by_server:
            folds[side["row"]] = (side["ts"].rank("ordinal").to_numpy() - 1) * count // len(side)
            continue
        for _, part in sorted(side.partition_by("background", as_dict=True).items()):
            groups = part["group"].rank("dense").to_numpy() - 1
            folds[part["row"]] = rng.permutation(groups.max() + 1)[groups] % count
    if len(set(ways.values())) == 1:
        return folds, next(iter(ways.values()))
    return folds, ", ".join(f"{side} {way}" for side, way in ways.items())
