"""The default features of a TCP flow.

Sizes enter as bursts, the bytes that one side sends before the other speaks, since those do not change with
the MTU or with segmentation offload. Entropy enters as its shortfall against random bytes of the same length.
"""

import functools

import numpy as np
import polars as pl

from pytools.features.randomness import LONGEST, random_entropy
from pytools.features.sets import FeatureSet, shape_causes
from pytools.flows.kernels import kernel
from pytools.flows.table import DEFAULT_DEPTH, flattened, numbers

_BURSTS, _WHOLE_BURSTS = 8, 2
_PAYLOADS, _ENTROPIES = DEFAULT_DEPTH.sizes, DEFAULT_DEPTH.entropies
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
_MEANINGS = {
    **{f"burst_{n + 1}": f"the size of the {word} burst, in bytes" for n, word in enumerate(_ORDINALS)},
    "client_first": "whether the client speaks first",
    "smallest_burst": "the size of the smallest burst, in bytes",
    "first_shortfall": "how far the first payload is from random, in bits a byte",
    "first_deviation": "how far the first payload is from random, in standard deviations",
    "reply_shortfall": "how far the first reply is from random, in bits a byte",
    "reply_deviation": "how far the first reply is from random, in standard deviations",
    "least_shortfall": "how far the most random early payload is from random, in bits a byte",
    "most_shortfall": "how far the least random early payload is from random, in bits a byte",
    "most_deviation": "how far the least random early payload is from random, in standard deviations",
    "shortfall_gap": "how much the first payload and the first reply differ in randomness, in bits a byte",
}


def _extract(flows: pl.DataFrame) -> np.ndarray:
    matrix = np.full((len(flows), len(_MEANINGS)), np.nan, np.float32)
    _fill(
        matrix,
        *flattened(flows["sizes"]),
        *flattened(flows["entropies"]),
        numbers(flows["reply_entropy"].fill_null(np.nan)),
        numbers(flows["gap_at"].fill_null(_PAYLOADS)),
        numbers(flows["snapped"].fill_null(LONGEST).clip(0, LONGEST)),
        *random_entropy(),
    )
    return matrix


@kernel
def _fill(
    matrix: np.ndarray,
    size_offsets: np.ndarray,
    all_sizes: np.ndarray,
    entropy_offsets: np.ndarray,
    all_entropies: np.ndarray,
    reply_entropies: np.ndarray,
    gaps: np.ndarray,
    snapped: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
) -> None:
    for row in range(len(matrix)):
        out, sizes = (
            matrix[row],
            all_sizes[size_offsets[row] : size_offsets[row + 1]][: min(gaps[row], _PAYLOADS)],
        )
        if len(sizes) == 0:
            continue
        burst, total, reply = 0, 0, 0
        for place in range(len(sizes)):
            if place and (sizes[place] > 0) != (sizes[place - 1] > 0):
                burst, total, reply = burst + 1, 0, reply or place
                if burst == _BURSTS:
                    break
            total += abs(sizes[place])
            out[burst] = total
        out[8], out[9] = sizes[0] > 0, out[: max(burst, 1)].min()

        entropies = all_entropies[entropy_offsets[row] : entropy_offsets[row + 1]]
        least, most, most_deviation = np.inf, -np.inf, -np.inf
        for place in range(-1, min(len(entropies), len(sizes), _ENTROPIES)):
            length = min(abs(np.int64(sizes[place if place >= 0 else reply])), snapped[row])
            shortfall = means[length] - (entropies[place] if place >= 0 else reply_entropies[row])
            deviation = shortfall / deviations[length]
            if place <= 0:
                out[10 - 2 * place], out[11 - 2 * place] = shortfall, deviation
            least, most, most_deviation = (
                min(least, shortfall),
                max(most, shortfall),
                max(most_deviation, deviation),
            )
        out[14], out[15], out[16], out[17] = least, most, most_deviation, abs(out[10] - out[12])


BURSTS = FeatureSet(
    name="bursts",
    evidence="shape",
    depth=DEFAULT_DEPTH,
    meanings=_MEANINGS,
    extract=_extract,
    causes=functools.partial(shape_causes, payloads=_PAYLOADS, bursts=_WHOLE_BURSTS),
)
