"""A sequential host rule for errors that cluster by server.

Algorithm 1 gives every benign server the one FPR. Here each server has a rate of its own, and validation
servers show how far those rates stray. Two one-sided probability ratio tests then run on a server's counts:
one that its rate is above those of benign servers, one that it is below those of the target's. Each ratio is
a supermartingale at every rate that it rules out, so Ville's inequality bounds the chance that it ever
reaches 1 / alpha, however often one looks. A server whose share of positives stays midway passes neither.
"""

import math

import numpy as np

from pytools.classifiers.card import Spread

#: The share of each class's servers that the fitted rates leave outside.
_TAIL = 1e-3
#: The rate to rule out, as a part of the way from one class's mean to the other's. It is at least the first,
#: since validation sees few servers. It is at most the second: more flows do not expose a server that errs
#: still more regularly, and they would delay every other verdict.
_LEAST_STRAY, _MOST_STRAY = 1 / 5, 1 / 3
#: Each test is tuned to a server this far short of its class's mean, so that a few errors cost little.
_SLACK = 1 / 20
#: Added to the validation servers, so that a few without an error do not pass for proof: flows, errors.
_DOUBTFUL_SERVER = (10, 5)


class _RatioTest:
    """Whether a server's rate of hits is that of the class `own`, and not one that the other reaches."""

    def __init__(self, own: float, other: float, reached: float, alpha: float) -> None:
        way = own - other
        ruled_out = min(max(reached, other + _LEAST_STRAY * way), other + _MOST_STRAY * way)
        expected = own - _SLACK * way
        self.gain, self.loss = math.log(expected / ruled_out), math.log((1 - ruled_out) / (1 - expected))
        self.enough = -math.log(alpha)

    def flows_needed(self, misses: np.ndarray) -> np.ndarray:
        return misses + np.ceil((self.enough + misses * self.loss) / self.gain).astype(np.int64)


class Sequential:
    def __init__(self, tpr: float, fpr: float, spread: Spread | None, alpha: float) -> None:
        """With no `spread`, servers are taken to stray as far as the rule ever allows."""
        spread = spread or Spread(benign_up_to=1, target_down_to=0)
        self.tests = (
            (
                _RatioTest(tpr, fpr, spread.benign_up_to, alpha),
                _RatioTest(1 - fpr, 1 - tpr, 1 - spread.target_down_to, alpha),
            )
            if tpr - fpr > 1e-6
            else None
        )

    def decide(self, flows: np.ndarray, positives: np.ndarray) -> np.ndarray:
        if self.tests is None:
            return np.zeros(len(flows), np.int64)
        for_target, for_benign = self._needs(self.tests, flows, positives)
        return (flows >= for_target).astype(np.int64) - (flows >= for_benign)

    def needed(self, flows: np.ndarray, positives: np.ndarray) -> np.ndarray:
        """If every further flow points the same way."""
        if self.tests is None:
            return np.zeros(len(flows), np.int64)
        return np.minimum(*self._needs(self.tests, flows, positives))

    @staticmethod
    def _needs(
        tests: tuple[_RatioTest, _RatioTest], flows: np.ndarray, positives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        positives = positives.astype(np.int64)
        return tests[0].flows_needed(flows.astype(np.int64) - positives), tests[1].flows_needed(positives)


def fit_spread(flows: np.ndarray, positives: np.ndarray, is_target: np.ndarray) -> Spread:
    """From the counts of servers that the classifier did not learn from, one entry a server."""
    return Spread(
        benign_up_to=round(_worst_rate(flows[~is_target], positives[~is_target]), 4),
        target_down_to=round(1 - _worst_rate(flows[is_target], (flows - positives)[is_target]), 4),
    )


def _worst_rate(flows: np.ndarray, errors: np.ndarray) -> float:
    """The upper tail of the beta distribution of error rates that makes these counts most likely."""
    from scipy.optimize import minimize
    from scipy.special import betaincinv, betaln

    counts = np.vstack([np.column_stack([flows, errors]), _DOUBTFUL_SERVER]).astype(float)
    pairs, servers = np.unique(counts, axis=0, return_counts=True)
    wrong, right = pairs[:, 1], pairs[:, 0] - pairs[:, 1]

    def surprise(logs: np.ndarray) -> float:
        a, b = np.exp(logs)
        return float(servers @ (betaln(a, b) - betaln(a + wrong, b + right)))

    best = minimize(surprise, [-2.0, 1.0], method="Nelder-Mead", bounds=[(-14, 10)] * 2)
    return float(betaincinv(*np.exp(best.x), 1 - _TAIL))
