"""The defences by name, and how each one that needs no classifier reshapes flows.

A defence only ever adds bytes or packets, and keeps every payload within its flow's MSS.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from pytools.errors import UsageError
from pytools.study.audit.detection import Deployment
from pytools.study.audit.payloads import Payloads

NONE = "none"
_LEAST_BIAS = 0.02
_SHAPED_BURSTS = 8


@dataclass(frozen=True)
class Measure:
    default: float
    least: float
    most: float
    words: str
    """What it does, with its value to be filled in."""


MEASURES = {
    "pad": Measure(
        4, 1, 100, "pads each burst to a size that benign flows have at that place, up to {:g} times its own"
    ),
    "lower-entropy": Measure(
        0.38,
        _LEAST_BIAS,
        0.45,
        "recodes the bytes so that each bridge has its own share of set bits, up to {:g} from a half",
    ),
    "ephemeral": Measure(20, 1, 10**9, "moves the bridge to a new address after every {:g} of its flows"),
    "polymorphic": Measure(
        8,
        2,
        1000,
        "gives each bridge one of {:g} shapes (opening, burst sizes, coding); the censor knows a quarter",
    ),
    "cover": Measure(4, 0, 1000, "sends {:g} benign flows to the bridge for each flow of the transport"),
    "adversarial": Measure(
        0.5,
        0,
        100,
        "adds the padding and dummy packets that best fool the censor's classifiers, up to {:.0%} more bytes",
    ),
}
_WHOLE = ("ephemeral", "polymorphic")


@dataclass(frozen=True)
class Defence:
    name: str
    """As the user wrote it."""
    values: dict[str, float]

    @property
    def deployment(self) -> Deployment:
        return Deployment(self.values.get("ephemeral", math.inf), self.values.get("cover", 0))

    @property
    def reshaping(self) -> tuple[tuple[str, float], ...]:
        """Its measures that change flows, in the order in which they apply."""
        order = ("lower-entropy", "polymorphic", "pad", "adversarial")
        return tuple((name, self.values[name]) for name in order if name in self.values)

    @property
    def words(self) -> str:
        return "; ".join(MEASURES[name].words.format(value) for name, value in self.values.items())


def parse_defences(texts: Iterable[str]) -> list[Defence]:
    """From `NAME[=VALUE]`, joined by `+` to combine them, or `all`. No defence at all comes first."""
    names = [name for text in texts for name in (MEASURES if text == "all" else [text]) if name != NONE]
    return [
        Defence(NONE, {}),
        *(Defence(name, dict(map(_measure, name.split("+")))) for name in dict.fromkeys(names)),
    ]


def _measure(text: str) -> tuple[str, float]:
    name, *given = re.split("[=:]", text.strip(), maxsplit=1)
    if name not in MEASURES:
        raise UsageError(f"no defence '{name}': choose from {', '.join(MEASURES)} or all, and combine with +")
    measure = MEASURES[name]
    try:
        value = float(given[0]) if given else measure.default
    except ValueError:
        value = math.nan
    if not measure.least <= value <= measure.most or (name in _WHOLE and value % 1):
        kind = "whole number" if name in _WHOLE else "number"
        raise UsageError(
            f"--defence {text}: write {name}=N, with a {kind} from {measure.least:,} to {measure.most:,}"
        )
    return name, value


def pad(payloads: Payloads, benign: Payloads, factor: float, rng: np.random.Generator) -> Payloads:
    """A burst for which no benign one is large enough, or near enough, stays as it is."""

    def keys(flows: Payloads) -> tuple[np.ndarray, np.ndarray]:
        _, place, size = flows.bursts()
        return (2 * np.minimum(place, _SHAPED_BURSTS) + flows.up[flows.opens_burst]) << 32, size

    (kind, size), pool = keys(payloads), np.sort(np.add(*keys(benign)))
    low, high = (
        np.searchsorted(pool, kind + size),
        np.searchsorted(pool, kind + (size * factor).astype(int), "right"),
    )
    drawn = pool[np.minimum(rng.integers(low, np.maximum(high, low + 1)), len(pool) - 1)] - kind
    return payloads.padded(np.where(high > low, drawn - size, 0), rng)


def lower_entropy(payloads: Payloads, bridges: np.ndarray, most: float, rng: np.random.Generator) -> Payloads:
    return recoded(payloads, _biases(bridges.max() + 1, most, rng)[bridges], rng)


def _biases(count: int, most: float, rng: np.random.Generator) -> np.ndarray:
    return 0.5 + rng.choice([-1, 1], count) * rng.uniform(_LEAST_BIAS, most, count)


def recoded(payloads: Payloads, ones: np.ndarray, rng: np.random.Generator) -> Payloads:
    """Each flow that has a share of `ones` grows by the least that any such code needs."""
    growth = np.nan_to_num(np.log(2) / (entr(ones) + entr(1 - ones)), nan=1)
    growth = np.where(np.isnan(payloads.ones), growth, 1)
    flow, _, size = payloads.bursts()
    if payloads.tcp:
        grown = _grown_writes(payloads, growth, rng)
    else:
        grown = payloads.resized(np.ceil(size * growth[flow]).astype(int), rng)
    return replace(grown, ones=np.where(np.isnan(payloads.ones), ones, payloads.ones))


def _grown_writes(payloads: Payloads, growth: np.ndarray, rng: np.random.Generator) -> Payloads:
    """What a full segment gains moves on to the end of its write, so that it leaves no stub of its own."""
    full = payloads.size == payloads.mss[payloads.flow]
    last = ~full | np.append(payloads.opens_burst[1:], True)
    gained = np.cumsum(np.ceil(payloads.size * (growth[payloads.flow] - 1)).astype(int))
    sizes = payloads.size.copy()
    sizes[last] += np.diff(gained[last], prepend=0)
    return payloads.resized(sizes, rng)


@dataclass(frozen=True)
class Family:
    """The shapes of a polymorphic protocol."""

    opening: np.ndarray
    """For each shape: the signed sizes of up to two messages that come before the flow's own."""
    framing: np.ndarray
    """For each shape: the bytes added to each early burst."""
    ones: np.ndarray

    @classmethod
    def drawn(cls, shapes: int, rng: np.random.Generator) -> "Family":
        def sizes(columns: int) -> np.ndarray:
            return np.exp(rng.uniform(np.log(8), np.log(1000), (shapes, columns))).astype(int)

        first = rng.choice([1, 1, 1, -1], (shapes, 1))
        opening = sizes(2) * first * [1, -1] * (np.arange(2) < rng.integers(0, 3, (shapes, 1)))
        ones = _biases(shapes, MEASURES["lower-entropy"].default, rng)
        return cls(opening, sizes(_SHAPED_BURSTS), np.where(rng.random(shapes) < 0.75, ones, np.nan))

    @property
    def known(self) -> int:
        """The adversary knows the shapes numbered below this."""
        return max(1, len(self.ones) // 4)

    def applied(self, payloads: Payloads, shapes: np.ndarray, rng: np.random.Generator) -> Payloads:
        payloads = recoded(payloads, self.ones[shapes], rng)
        flow, place, _ = payloads.bursts()
        payloads = payloads.padded(self.framing[shapes[flow], place % _SHAPED_BURSTS], rng)
        for message in self.opening[shapes].T[::-1]:
            payloads = payloads.with_dummies(np.zeros_like(message), message > 0, np.abs(message), rng)
        return payloads
