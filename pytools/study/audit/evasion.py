"""Adversarial examples that could be sent: a random search over padding and dummy packets."""

from collections.abc import Callable

import numpy as np

from pytools.study.audit.payloads import Payloads

_ROUNDS = 60
_EARLY = 6
#: A flow that scores this low is left alone.
_SAFE = 0.002


def evading(
    payloads: Payloads, score: Callable[[Payloads], np.ndarray], budget: float, rng: np.random.Generator
) -> Payloads:
    """Each round tries one change on every flow, and keeps it where it clearly lowers the flow's score."""
    limit, best = payloads.bytes * (1 + budget), score(payloads)
    for _ in range(_ROUNDS):
        if not (best > _SAFE).any():
            break
        tried = _changed(payloads, rng)
        scores = score(tried)
        better = (best > _SAFE) & (_odds(scores) < 0.8 * _odds(best)) & (tried.bytes <= limit)
        payloads, best = payloads.replaced(better, tried), np.where(better, scores, best)
    return payloads


def _odds(scores: np.ndarray) -> np.ndarray:
    return scores / (1 + 1e-9 - scores)


def _changed(payloads: Payloads, rng: np.random.Generator) -> Payloads:
    count = len(payloads.mss)
    amount = np.exp(rng.uniform(0, np.log(3000), count)).astype(int)
    where, dummy = rng.integers(0, _EARLY, count), rng.random(count) < 0.5
    flow, place, _ = payloads.bursts()
    padded = payloads.padded((amount * ~dummy)[flow] * (place == where[flow]), rng)
    return padded.with_dummies(where, rng.random(count) < 0.5, amount * dummy, rng)
