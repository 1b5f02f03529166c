"""Feeds each server's flows to the host rules one at a time, as a sensor would."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pytools.hosts.rules import NEGATIVE, POSITIVE, UNDECIDED, Hoeffding, Rule

MOST_FLOWS_DRAWN = 100


@dataclass(frozen=True)
class Histories:
    """A row a flow, with its server's counts up to and including it. A server's rows are in order."""

    server: np.ndarray
    """Numbered from 0."""
    flows: np.ndarray
    positives: np.ndarray
    is_target: np.ndarray
    """A row a server."""

    @classmethod
    def of(cls, servers: np.ndarray, hits: np.ndarray, positive: np.ndarray) -> "Histories":
        """From flows that are sorted by server, then by time."""
        is_first = np.diff(servers, prepend=-1) != 0
        starts, server, totals = np.flatnonzero(is_first), np.cumsum(is_first) - 1, np.cumsum(hits)
        flows = np.arange(1, len(hits) + 1) - starts[server]
        return cls(server, flows, totals - (totals - hits)[starts][server], positive[starts])

    def verdicts(self, rule: Rule) -> pl.DataFrame:
        """For each server: `target`, its first `verdict`, the `flows` until then, and `ever_wrong`."""
        verdicts = rule.decide(self.flows, self.positives)
        decided = np.flatnonzero(verdicts != UNDECIDED)
        firsts = decided[np.diff(self.server[decided], prepend=-1) > 0]
        first, flows = np.full(len(self.is_target), UNDECIDED), np.full(len(self.is_target), np.inf)
        first[self.server[firsts]], flows[self.server[firsts]] = verdicts[firsts], self.flows[firsts]
        wrong = verdicts == np.where(self.is_target, NEGATIVE, POSITIVE)[self.server]
        ever_wrong = np.bincount(self.server[wrong], minlength=len(first)) > 0
        return pl.DataFrame(
            {"target": self.is_target, "verdict": first, "flows": flows, "ever_wrong": ever_wrong}
        )

    def by_flows_seen(self, rule: Hoeffding) -> np.ndarray:
        """Figure 6: the servers decided, and those falsely flagged, if 1, 2, 3... flows were enough."""
        early = self.flows <= MOST_FLOWS_DRAWN
        false = early & ~self.is_target[self.server] & rule.leans_positive(self.flows, self.positives)
        return np.array(
            [np.bincount(self.flows[rows], minlength=MOST_FLOWS_DRAWN + 1)[1:] for rows in (early, false)]
        )


def tally(verdicts: pl.DataFrame) -> pl.DataFrame:
    """One row for a rule. The error is per decided server, at its first verdict."""
    target, verdict = pl.col("target"), pl.col("verdict")
    decided = verdict != UNDECIDED
    false, missed = (~target & (verdict == POSITIVE)).sum(), (target & (verdict == NEGATIVE)).sum()
    return verdicts.select(
        decided=decided.sum(),
        found=(target & (verdict == POSITIVE)).sum(),
        false=false,
        missed=missed,
        ever_wrong=pl.sum("ever_wrong"),
        median_flows=pl.col("flows").filter(decided).median(),
        median_target_flows=pl.col("flows").filter(decided & target).median(),
    ).cast(pl.Float64)
