"""Rates with intervals that allow for flows to one server being alike."""

import numpy as np
import polars as pl
from scipy.special import betaincinv

from pytools.classifiers.card import Rate


def rate_of(hits: np.ndarray, servers: pl.Series) -> Rate:
    """Korn and Graubard's 95% interval: Clopper and Pearson's, at the sample size left after clustering."""
    counts = pl.DataFrame({"hit": hits, "server": servers}).group_by("server").agg(pl.sum("hit"), pl.len())
    found, flows = counts["hit"].to_numpy().astype(float), counts["len"].to_numpy().astype(float)
    size, share = flows.sum(), found.sum() / flows.sum()
    if len(flows) > 1 and 0 < share < 1:
        variance = ((found - share * flows) ** 2).sum() / size**2 * len(flows) / (len(flows) - 1)
        size = min(size, share * (1 - share) / max(variance, 1e-18))
    low = betaincinv(share * size, (1 - share) * size + 1, 0.025) if share > 0 else 0.0
    high = betaincinv(share * size + 1, (1 - share) * size, 0.975) if share < 1 else 1.0
    return Rate(int(found.sum()), int(flows.sum()), len(flows), float(f"{low:.6g}"), float(f"{high:.6g}"))
