"""A chart of one feature's values in two sets of flows."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from pytools.report.page import COLOURS, chart_label, sentence

OURS, BENIGN = COLOURS[1], COLOURS[0]
_BINS = 60


def draw_histograms(
    axes: Axes, sides: dict[str, np.ndarray], meaning: str, span: tuple[float, float] | None = None
) -> None:
    """The first side is the one under study. `span` is shaded."""
    known = [values[np.isfinite(values)] for values in sides.values()]
    every = np.concatenate(known)
    low, high = float(every.min()), float(every.max())
    whole = bool((every == every.round()).all())
    if whole and high - low <= _BINS:
        edges = np.arange(low - 0.5, high + 1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        # Linear near zero and logarithmic beyond, since sizes and shortfalls both span decades.
        axes.set_xscale("symlog", linthresh=1 if whole or high > 50 else 0.1, linscale=1)
        scale = axes.xaxis.get_transform()
        ends = scale.transform(np.array([low, high])) + np.array([-1e-3, 1e-3])
        edges = scale.inverted().transform(np.linspace(ends[0], ends[1], _BINS + 1))
        edges = np.unique(np.ceil(edges) - 0.5) if whole else edges
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    for (name, everything), values, colour in zip(sides.items(), known, (OURS, BENIGN), strict=False):
        shares = np.histogram(values, edges)[0] / len(everything)
        axes.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=chart_label(name))
    if span:
        first, last = edges.searchsorted(span[0], "right") - 1, edges.searchsorted(span[1], "right")
        axes.axvspan(
            edges[first], edges.take(last, mode="clip"), color="#f6e7c8", zorder=0, label="the giveaway"
        )
    axes.set_xlim(edges[0], edges[-1])
    axes.set_xlabel(sentence(meaning).rstrip("."))
    axes.set_ylabel("Share of flows")
    axes.yaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 5]), major_formatter=PercentFormatter(1, 0))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def set_title(axes: Axes, text: str) -> None:
    axes.set_title(textwrap.fill(text, 90), loc="left", fontweight="bold", fontsize=10)
