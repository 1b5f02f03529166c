"""The entropy that bytes from a known source show, which depends on how many of them there are."""

import functools
import math

import numpy as np

LONGEST = 1 << 16
_LENGTHS = np.unique(np.geomspace(1, LONGEST, 200).round())
#: The share of set bits in the source that `visible_shortfall` is exact for.
_ONES = 0.3


@functools.cache
def random_entropy() -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of random bytes' entropy, for each length up to `LONGEST`."""
    mean, variance = _count_terms(1 / 256)
    deviations = np.sqrt(np.maximum(256 * variance, 1.0)) / _LENGTHS
    return _for_each_length(np.log2(_LENGTHS) - 256 * mean / _LENGTHS), _for_each_length(deviations)


@functools.cache
def visible_shortfall() -> np.ndarray:
    """For each length, the part of a biased source's shortfall from random that its payloads show."""
    chances = [(math.comb(8, ones), _ONES**ones * (1 - _ONES) ** (8 - ones)) for ones in range(9)]
    terms = sum(values * _count_terms(chance)[0] for values, chance in chances)
    shown = (terms - 256 * _count_terms(1 / 256)[0]) / _LENGTHS
    true = 8 + sum(values * chance * math.log2(chance) for values, chance in chances)
    return _for_each_length(np.maximum(shown / true, 0.01))


def _count_terms(chance: float) -> tuple[np.ndarray, np.ndarray]:
    """Of c log c, for a byte value's binomial count c: the mean, and the variance that c does not explain.

    That part is what is left of it in the entropy, since the counts add up to the length.
    """
    lengths, steps = _LENGTHS[:, None], np.arange(256.0)
    expected = lengths * chance
    counts = np.maximum(expected.round() - 128, 0) + steps
    ratios = np.maximum(lengths - counts, 1e-30) / (counts + 1) * chance / (1 - chance)
    weights = np.exp(np.cumsum(np.log(ratios), axis=1) - np.log(ratios))
    weights /= weights.sum(1, keepdims=True)
    terms = counts * np.log2(np.maximum(counts, 1))
    mean = (weights * terms).sum(1)
    spread, centred = terms - mean[:, None], counts - expected
    explained = (weights * spread * centred).sum(1) ** 2 / (weights * centred**2).sum(1)
    return mean, (weights * spread**2).sum(1) - explained


def _for_each_length(values: np.ndarray) -> np.ndarray:
    return np.interp(np.log(np.maximum(np.arange(LONGEST + 1), 1)), np.log(_LENGTHS), values)
