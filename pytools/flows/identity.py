"""What makes two rows the same flow: the millisecond it began in, and its 5-tuple.

Zeek's uids are no identity, since reading a capture again gives new ones.
"""

import numpy as np

from pytools.flows.addresses import Addresses


def identities(
    micros: np.ndarray,
    orig: Addresses,
    orig_port: np.ndarray,
    resp: Addresses,
    resp_port: np.ndarray,
    tcp: np.ndarray,
    key: int,
) -> np.ndarray:
    """A keyed 64-bit hash of each flow, the same whichever end is the originator.

    State files hold these, so the function is part of their format.
    """
    seed = np.uint64(key)
    one, other = (
        _mixed(_mixed(_mixed(address.high ^ seed) + address.low) + port.astype(np.uint64))
        for address, port in ((orig, orig_port), (resp, resp_port))
    )
    return _mixed(_mixed((one + other) ^ seed) + (micros // 1000 * 2 + tcp).astype(np.uint64))


def _mixed(values: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
