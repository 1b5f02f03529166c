"""Features of single packets. The shipped models avoid them, but an adversary on the path need not."""

import numpy as np
import polars as pl

from pytools.flows.table import flattened
from pytools.study.audit.payloads import SMALLEST_MSS, WINDOW, places

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_OF_A_SIDE = (
    "the size of the {}'s smallest early payload, in bytes",
    "the size of the {}'s largest early payload below a full segment, in bytes",
    "the size that the {}'s short early payloads repeat most, in bytes",
    "the number of the {}'s short early payloads that share one size",
    "the number of the {}'s early payloads below a full segment",
    "the number of the {}'s early payloads that fill a segment",
    "the largest number that divides the sizes of all the {}'s short early payloads",
)
MEANINGS = (
    *(f"the size of the {word} payload, in bytes" for word in _ORDINALS),
    *(words.format(side) for side in ("client", "server") for words in _OF_A_SIDE),
    f"the number of payloads (counted up to {WINDOW})",
    "the number of changes of direction among the early payloads",
)


def extract(flows: pl.DataFrame) -> np.ndarray:
    """All full segments read as one size, and the client is the originator."""
    offsets, values = flattened(flows["sizes"])
    flow = np.repeat(np.arange(len(flows)), np.diff(offsets))
    signed = np.zeros((len(flows), WINDOW), np.int32)
    signed[flow, places(flow)] = values
    sizes = np.minimum(np.abs(signed), SMALLEST_MSS)
    columns = [*np.where(sizes > 0, sizes, np.nan)[:, : len(_ORDINALS)].T]
    for own in (signed > 0, signed < 0):
        short = np.sort(sizes * (own & (sizes < SMALLEST_MSS)), axis=1)
        repeats = (short[:, :, None] == short[:, None, :]).sum(2) * (short > 0)
        commonest = short[np.arange(len(short)), repeats.argmax(1)]
        columns += [
            np.where(own, sizes, SMALLEST_MSS).min(1),
            short[:, -1],
            np.where(repeats.max(1) > 1, commonest, np.nan),
            repeats.max(1),
            (short > 0).sum(1),
            (own & (sizes == SMALLEST_MSS)).sum(1),
            np.gcd.reduce(short, axis=1),
        ]
    columns += [np.diff(offsets), (np.sign(signed[:, 1:]) * np.sign(signed[:, :-1]) < 0).sum(1)]
    return np.column_stack(columns).astype(np.float32)
