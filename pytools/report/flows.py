"""The page that `pytools flows --report` writes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from pytools.report.page import Page, chart_label, sentence

_EDGES = np.linspace(0, 1, 41)


class ScoreTally:
    """Sums up scores as they stream past."""

    def __init__(self) -> None:
        self._bins: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(_EDGES) - 1, int))
        self._positives: dict[str, int] = defaultdict(int)

    def watch(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch in batches:
            for (target,), own in batch.group_by("target"):
                self._bins[target] += np.histogram(own["score"], _EDGES)[0]
                self._positives[target] += int(own["positive"].sum())
            yield batch

    def page(self, account: list[str]) -> Page:
        page = Page("Flow scores")
        for line in account:
            page.text(sentence(line))
        page.text(
            "One positive flow says little, since nearly all traffic is benign: pytools hosts adds them up."
        )
        for target, bins in sorted(self._bins.items()):
            page.heading(target)
            page.figures({"flows scored": f"{bins.sum():,}", "positive": f"{self._positives[target]:,}"})
            with page.chart(f"Scores for {chart_label(target)}.", height=2.2) as axes:
                axes.stairs(bins, _EDGES, fill=True)
                axes.set(xlabel="score", ylabel="flows", yscale="symlog")
        return page
