"""Private protocols of the kind that no analyser names: who says how much, and how it is encoded."""

import base64
import json
import random
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcaps.lab.content import text

Encoding = Callable[[int, random.Random], bytes]
MOST_MESSAGES = 60


class Message(NamedTuple):
    from_client: bool
    size: int
    pause: float


class Dialect:
    """The habits of one server, from which each visit draws a conversation."""

    def __init__(self, rng: random.Random, terse: bool = False) -> None:
        self._client_opens = rng.random() < 0.8
        self._greetings = [self._greeting(rng) for _ in range(rng.choice((0, 2, 2, 2, 3, 4)))]
        self._typical = {side: 2 ** rng.uniform(5, 12) for side in (True, False)}
        self._spread = rng.choice((0, 0.3, 0.8, 1.5))
        self._block = rng.choice((1, 1, 1, 4, 16, 16, 64, 512))
        self._overhead = rng.choice((0, 0, 16, 18, 28, 34, 40))
        self._run_on = rng.choice((0, 0, 0.3, 0.6))
        self._pause = rng.choice((0, 0.001, 0.005))
        self._turns = rng.choice((2, 4, 6, 10, 16, 24))
        self._client_uploads = rng.random() < 0.25
        if terse:
            self._client_opens = rng.random() < 0.6
            self._greetings = [(round(2 ** rng.uniform(0, 8)),) * 2 for _ in range(rng.randint(1, 6))]
            self._typical[True] = 2 ** rng.uniform(1, 7)
            self._block = min(self._block, 16)

    @staticmethod
    def _greeting(rng: random.Random) -> tuple[int, int]:
        """The range of one handshake message's size: a key, perhaps with a certificate or padding."""
        size = rng.choice(
            (32, 48, 64, 96, 256, 800, 1184, 1568, rng.randint(16, 400), rng.randint(400, 3000))
        )
        return size, size + rng.choice((0, 0, 0, 16, 255, 512, 1024, 4096))

    def _size(self, wanted: float) -> int:
        return -(-max(1, round(wanted)) // self._block) * self._block + self._overhead

    def conversation(self, total: int, rng: random.Random, largest: int = 65536) -> list[Message]:
        """A handshake, some turns, and then as much in one direction as makes up `total` bytes."""
        messages = []
        side = self._client_opens
        for smallest, biggest in self._greetings:
            messages.append(Message(side, min(largest, rng.randint(smallest, biggest)), 0))
            side = not side
        for _ in range(rng.randint(self._turns // 2 + 1, self._turns)):
            size = min(largest, self._size(self._typical[side] * rng.lognormvariate(0, self._spread)))
            messages.append(Message(side, size, self._pause * rng.random()))
            total -= size
            if rng.random() >= self._run_on:
                side = not side
            if total <= 0 and len(messages) >= 4:
                break
        chunk = max(total / MOST_MESSAGES, 4 * self._typical[False])
        while total > 0:
            size = min(largest, self._size(min(total, chunk)))
            messages.append(Message(self._client_uploads, size, self._pause * rng.random()))
            total -= size
        return [*messages, Message(not messages[-1].from_client, self._size(8), 0)]


def _noise(size: int, rng: random.Random) -> bytes:
    return rng.randbytes(size)


def _framed(size: int, rng: random.Random) -> bytes:
    return struct.pack(">BBI", 1, rng.randrange(4), size) + rng.randbytes(size)


def _base64(size: int, rng: random.Random) -> bytes:
    return base64.b64encode(rng.randbytes(size * 3 // 4 + 1)) + b"\n"


def _hex(size: int, rng: random.Random) -> bytes:
    return rng.randbytes(size // 2 + 1).hex().encode() + b"\n"


def _deflated(size: int, rng: random.Random) -> bytes:
    return zlib.compress(text(3 * size, rng), 1)


def _json(size: int, rng: random.Random) -> bytes:
    sealed = base64.b85encode(rng.randbytes(size // 3)).decode()
    return json.dumps(
        {"id": rng.getrandbits(24), "note": text(size // 2, rng).decode(), "seal": sealed}
    ).encode()


def _records(size: int, rng: random.Random) -> bytes:
    """Telemetry: a counter, a hash and a reading in every 16 bytes."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    rows = np.zeros(size // 16 + 1, "<u4,<u8,<f4")
    rows["f0"] = np.arange(len(rows)) + rng.getrandbits(20)
    rows["f1"] = numbers.integers(1 << 63, size=len(rows))
    rows["f2"] = numbers.normal(20, 3, len(rows))
    return rows.tobytes()[:size]


def _sparse(size: int, rng: random.Random) -> bytes:
    """A structure as file sharing and remote calls send it: small integers, zeros, wide text and keys."""
    fields = bytearray()
    while len(fields) < min(size, 2048):
        fields += rng.choice(
            (
                struct.pack("<I", int(2 ** rng.uniform(0, 16))),
                bytes(rng.choice((2, 4, 8, 24))),
                text(rng.randint(3, 12), rng).decode().encode("utf-16-le"),
                rng.randbytes(rng.choice((2, 8, 16))),
            )
        )
    return bytes(fields * (size // len(fields) + 1))[:size]


def _headed(size: int, rng: random.Random) -> bytes:
    """A structure, and after it sealed contents."""
    head = _sparse(min(size, rng.choice((8, 24, 64, 200))), rng)
    return head + rng.randbytes(size - len(head))


def samples(depth: float) -> Encoding:
    """Eight-bit samples of a noisy signal, with about `depth` bits of entropy each."""

    def encode(size: int, rng: random.Random) -> bytes:
        signal = np.random.default_rng(rng.getrandbits(32)).normal(0, 2**depth / 4.13, size)
        return signal.round().astype(np.int64).astype(np.uint8).tobytes()

    return encode


ENCODINGS: dict[str, tuple[Encoding, ...]] = {
    "random": (_noise,),
    "framed": (_framed,),
    "base64": (_base64,),
    "hex": (_hex,),
    "zlib": (_deflated,),
    "json": (_json,),
    "records": (_records,),
    "samples": tuple(samples(depth) for depth in (7.0, 5.0, 7.6, 6.0, 4.0, 7.3, 6.5)),
}


def mixture(rng: random.Random) -> Callable[[int, Message], Encoding]:
    """A server's encoding for each message by its place: one for each opening message, then one a side."""
    known = [rng.choice(variants) for variants in ENCODINGS.values()]
    choices = [*known, *[_noise, _sparse, _headed, text] * 3]
    opening = rng.choices(choices, k=rng.choice((0, 1, 2, 2, 4, 6)))
    by_side = rng.choices(choices, k=2) if rng.random() < 0.4 else [rng.choice(choices)] * 2
    return lambda place, message: opening[place] if place < len(opening) else by_side[message.from_client]
