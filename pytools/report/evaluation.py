"""The page of `pytools evaluate`: the tables and figures of Wails et al. for the user's traffic."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter

from pytools.report.page import COLOURS, Page, sentence
from pytools.study.evaluation.metrics import precision
from pytools.study.evaluation.results import Result, labels_of, notes_of
from pytools.study.evaluation.sections import cost_section, flow_section, port_section, server_section
from pytools.study.evaluation.trials import Method

_MARKERS = ("", "o", "s", "^")


def evaluation_page(
    results: Sequence[Result], target: str, base_rate: float, method: Method, account: Sequence[str]
) -> Page:
    page = Page(f"Detecting {target}")
    page.text(
        "In each trial, 40% of the servers train and validate a classifier and the others test it. "
        "Figures are means of the trials, with 95% intervals that allow for flows to one server being alike. "
        "A rate of 0 stands with its upper bound. A base rate is the benign flows for each of the target's."
    )
    for note in notes_of(results):
        page.text(sentence(note), warning=True)

    page.heading("Flows")
    page.table(_unbroken(flow_section(results, base_rate)))
    caption = "Precision by base rate. Where no false positive was seen, a dashed line gives the lower bound."
    with page.chart(caption, _height(results)) as axes:
        _draw_precision(axes, results)

    page.heading("False positives by port")
    page.text(
        "The open world is the benign flows to ports that no benign training flow had. Ports are ranked by "
        "their benign flows, and the tails leave out the commonest. A dash means that there is no such flow."
    )
    page.table(_unbroken(port_section(results)))

    page.heading("Servers")
    page.text(
        f"Each test server's flows reach both rules in order of time, at alpha {method.alpha:g}, with "
        "rates from the validation flows. A false server is benign and flagged; a missed one is the target's "
        "and cleared. The error is their share of the decided servers, at the first verdict."
    )
    page.table(_unbroken(server_section(results)))
    captions = {
        "servers decided": "Test servers with at least so many flows. Algorithm 1 decides at a dotted line.",
        "false servers": "Benign servers that Algorithm 1 would flag if so many flows were enough.",
    }
    for row, (name, caption) in enumerate(captions.items()):
        with page.chart(caption, _height(results)) as axes:
            _draw_servers(axes, results, row, name)

    page.heading("Data and cost")
    page.text(
        "Flows are the target's + benign ones. Scoring includes the features, but not reading the input."
    )
    page.table(_unbroken(cost_section(results)))
    for line in account:
        page.text(sentence(line))
    return page


def _unbroken(table: pl.DataFrame) -> pl.DataFrame:
    """A line may break before an interval, but not inside it."""
    return table.with_columns(pl.col(pl.String).str.replace_many([" to ", "< "], ["\xa0to\xa0", "<\xa0"]))


def _height(results: Sequence[Result]) -> float:
    return max(3.0, 0.5 + 0.2 * len(results))


def _style(number: int) -> dict:
    turn, place = divmod(number, len(COLOURS))
    return {
        "color": COLOURS[place],
        "marker": _MARKERS[turn % len(_MARKERS)],
        "markevery": 0.1,
        "markersize": 4,
    }


def _draw_precision(axes: Axes, results: Sequence[Result]) -> None:
    base_rates = np.geomspace(1, 1e6, 61)
    for number, (label, result) in enumerate(zip(labels_of(results), results, strict=True)):
        tpr, fpr = result.rate("tpr"), result.rate("fpr")
        assert tpr and fpr
        values = (
            precision(tpr.mean, fpr.mean, base_rates)
            if fpr.mean
            else precision(tpr.low, fpr.high, base_rates)
        )
        axes.plot(base_rates, values, label=label, linestyle="-" if fpr.mean else "--", **_style(number))
    axes.set(
        xscale="log",
        xlabel="benign flows for each flow of the target",
        ylabel="precision",
        ylim=(-0.02, 1.02),
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_servers(axes: Axes, results: Sequence[Result], row: int, name: str) -> None:
    for number, (label, result) in enumerate(zip(labels_of(results), results, strict=True)):
        servers = np.mean([trial.by_flows_seen[row] for trial in result.trials], axis=0)
        axes.plot(np.arange(1, len(servers) + 1), servers, label=label, **_style(number))
        if result.enough and result.enough <= len(servers):
            axes.axvline(result.enough, color=_style(number)["color"], linestyle=":", linewidth=1)
    axes.set_yscale("symlog", linthresh=1)
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.set(xlabel="flows seen", ylabel=name, ylim=(-0.05, max(2 * axes.dataLim.y1, 1)))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
