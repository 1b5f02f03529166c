"""The entropy that random bytes show, which depends on how many of them there are."""

import functools

import numpy as np

LONGEST = 1 << 16


@functools.cache
def random_entropy() -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation, in bits a byte, for each length up to `LONGEST`."""
    lengths = np.unique(np.geomspace(1, LONGEST, 300).round())[:, None]
    counts = np.arange(512.0)
    # Each byte value's count is binomial. The counts add up to the length, which removes some variance.
    ratios = np.maximum(lengths - counts[:-1], 0) / (counts[1:] * 255)
    chances = np.cumprod(np.hstack([(255 / 256) ** lengths, ratios]), axis=1)
    terms = counts * np.log2(np.maximum(counts, 1))
    mean = chances @ terms
    spread, centred = terms - mean[:, None], counts - lengths / 256
    variance = (chances * spread**2).sum(1) - (chances * spread * centred).sum(1) ** 2 / (
        chances * centred**2
    ).sum(1)
    known, wanted = lengths.ravel(), np.log(np.maximum(np.arange(LONGEST + 1), 1))
    means = np.log2(known) - 256 * mean / known
    deviations = np.sqrt(np.maximum(256 * variance, 1.0)) / known
    return np.interp(wanted, np.log(known), means), np.interp(wanted, np.log(known), deviations)
