import random

import numpy as np
import pytest

from pcaps.lab.tor.obfs4 import BIASES
from pcaps.lab.tor.star_code import StarCode, narrowest_width

SHARES = [0.5 + sign * bias for bias in (min(BIASES), 0.19, max(BIASES)) for sign in (1, -1)]
DATA = random.Random(0).randbytes(60_000)


@pytest.mark.parametrize("ones", SHARES)
def test_data_survives_any_cut_of_the_stream(ones: float) -> None:
    rng = random.Random(1)
    code = StarCode(ones, 1, rng)
    stream = b"".join(code.encode(DATA))
    decoded, rest = b"", b""
    while stream:
        cut = rng.choice((1, 7, 39, 500, 3000))
        data, rest = code.decode(rest + stream[:cut])
        decoded, stream = decoded + data, stream[cut:]
    assert (decoded, rest) == (DATA, b"")


@pytest.mark.parametrize("ones", SHARES)
def test_the_wire_has_the_chosen_share_of_ones(ones: float) -> None:
    stream = b"".join(StarCode(ones, 0, random.Random(2)).encode(DATA))
    assert np.unpackbits(np.frombuffer(stream, np.uint8)).mean() == pytest.approx(ones, abs=0.004)


def test_each_bridge_keeps_to_packet_sizes_of_its_own() -> None:
    first, second = (StarCode(0.3, 0, random.Random(seed)) for seed in (3, 4))
    assert {len(packet) for packet in first.encode(DATA)} <= set(first.sizes)
    assert set(first.sizes) != set(second.sizes)


def test_a_stronger_bias_needs_more_expansion() -> None:
    assert narrowest_width(0.48) == 9 < narrowest_width(0.3) < narrowest_width(0.12) == narrowest_width(0.88)
    with pytest.raises(ValueError, match="no codewords"):
        narrowest_width(0.01)
