"""The classifier of section IV-D2 of Wails et al.: fixed checks for obfs4, whatever the training data.

The paper names its checks and gives no limits, so these are ours.
"""

from pathlib import Path

import numpy as np

from pytools.classifiers.kinds import Kind
from pytools.features.uniformity import UNIFORMITY

#: Random payloads exceed this Kolmogorov-Smirnov distance in one flow of a hundred.
_MOST_DISTANCE = 1.63
_MOST_DEVIATION = 5
#: The payload of a full TCP segment, from IPv6's smallest MTU to Ethernet's.
_FULL_SEGMENT = (1208, 1460)


class HandTuned:
    def predict(self, matrix: np.ndarray) -> np.ndarray:
        distance, deviation, size, tls_records = matrix.T
        random = (distance <= _MOST_DISTANCE) & (deviation <= _MOST_DEVIATION) & (tls_records == 0)
        return (random & (size >= _FULL_SEGMENT[0]) & (size <= _FULL_SEGMENT[1])).astype(np.float32)

    def save(self, folder: Path) -> None:
        """It has no weights."""


KINDS = {"hand-tuned": Kind(lambda *_: UNIFORMITY, lambda _: HandTuned(), lambda *_: HandTuned())}
