"""The coding of obfs-star (Wails et al., NDSS 2024, IV-D3): biased bits, and packet sizes of a bridge's own.

Each byte becomes a fixed codeword. It adds no secrecy, and exists only to make traffic for the lab.
"""

import hashlib
import itertools
import random
import struct
from collections.abc import Iterator

import numpy as np

WIDEST = 22
HEADER = struct.Struct(">HH")
SALT_BYTES = 2
HEADER_BYTES = SALT_BYTES + HEADER.size
SMALLEST_PACKET, LARGEST_PACKET = 40, 1448


def _lightest_words(width: int) -> list[int]:
    places = itertools.chain.from_iterable(itertools.combinations(range(width), n) for n in range(width))
    return [sum(1 << place for place in word) for word in itertools.islice(places, 256)]


def _rare_bits(ones: float, width: int) -> int:
    return round(min(ones, 1 - ones) * width * 256)


def narrowest_width(ones: float) -> int:
    """The fewest bits a codeword needs for a share `ones` of all bits to be set."""
    for width in range(9, WIDEST + 1):
        if sum(word.bit_count() for word in _lightest_words(width)) <= _rare_bits(ones, width):
            return width
    raise ValueError(f"no codewords of up to {WIDEST} bits have {ones} of their bits set")


def _codewords(ones: float, width: int, rng: random.Random) -> list[int]:
    words = _lightest_words(width)
    missing = _rare_bits(ones, width) - sum(word.bit_count() for word in words)
    while missing:
        index = rng.randrange(256)
        heavier = words[index] | 1 << rng.randrange(width)
        if heavier not in words:
            words[index] = heavier
            missing -= 1
    rng.shuffle(words)
    return words if ones < 0.5 else [word ^ ((1 << width) - 1) for word in words]


def _masked(header: bytes, salt: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(header, hashlib.blake2s(salt).digest(), strict=False))


class StarCode:
    """A packet is the coded form of: salt, masked (packet size, data size), data, random padding."""

    def __init__(self, ones: float, spare_bits: int, rng: random.Random) -> None:
        self.width = narrowest_width(ones) + spare_bits
        words = np.array(_codewords(ones, self.width, rng))
        self._places = 1 << np.arange(self.width)
        self._bits = (words[:, None] & self._places != 0).astype(np.uint8)
        self._bytes = np.zeros(1 << self.width, np.uint8)
        self._bytes[words] = np.arange(256)
        largest = rng.randint(500, LARGEST_PACKET)
        self.sizes = [largest, *(rng.randint(SMALLEST_PACKET, largest) for _ in range(rng.randint(2, 60)))]
        self._weights = list(itertools.accumulate(rng.random() for _ in self.sizes))

    def encode(self, data: bytes) -> Iterator[bytes]:
        """Packets that carry `data`, each of a size drawn from the bridge's distribution."""
        while data:
            (size,) = random.choices(self.sizes, cum_weights=self._weights)
            room = size * 8 // self.width - HEADER_BYTES
            part, data = data[:room], data[room:]
            salt = random.randbytes(SALT_BYTES)
            header = salt + _masked(HEADER.pack(size, len(part)), salt)
            plain = header + part + random.randbytes(room - len(part) + 1)
            yield np.packbits(self._bits[np.frombuffer(plain, np.uint8)]).tobytes()[:size]

    def _plain(self, coded: bytes, count: int) -> bytes:
        bits = np.unpackbits(np.frombuffer(coded, np.uint8), count=count * self.width)
        return bytes(self._bytes[bits.reshape(count, self.width) @ self._places])

    def decode(self, coded: bytes) -> tuple[bytes, bytes]:
        """The data in the whole packets at the start of `coded`, and the bytes left over."""
        parts = []
        start = 0
        while len(coded) - start >= SMALLEST_PACKET:
            header = self._plain(coded[start : start + SMALLEST_PACKET], HEADER_BYTES)
            size, count = HEADER.unpack(_masked(header[SALT_BYTES:], header[:SALT_BYTES]))
            if size not in self.sizes:
                raise ValueError("not a packet of this bridge")
            if start + size > len(coded):
                break
            parts.append(self._plain(coded[start : start + size], HEADER_BYTES + count)[HEADER_BYTES:])
            start += size
        return b"".join(parts), coded[start:]
