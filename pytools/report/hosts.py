"""The page that `pytools hosts --report` writes."""

from collections.abc import Sequence

import polars as pl

from pytools.classifiers.card import Card
from pytools.hosts import verdicts
from pytools.report.page import Page, sentence


def hosts_page(decided: pl.DataFrame, shown: pl.DataFrame, cards: Sequence[Card], account: list[str]) -> Page:
    page = Page("Servers that speak an obfuscated protocol")
    page.figures({verdict: f"{count:,}" for verdict, count in verdicts.servers_by_verdict(decided).items()})
    page.text(
        "A model scores each flow, and a rule adds them up for each server. 'Suspected' rests on a stock "
        "conn.log, which is weaker evidence. A benign server whose flows all resemble the target is listed "
        "too, however many flows it has: check a verdict with pytools inspect before relying on it."
    )
    for title, rows in (
        ("Verdicts", shown),
        ("Undecided, but mostly positive", verdicts.listed(decided.filter(verdicts.MOSTLY_POSITIVE))),
    ):
        if len(rows):
            page.heading(title)
            page.table(rows)
    if len(decided):
        _evidence(page, decided)
    page.heading("What was read")
    for line in account:
        page.text(sentence(line))
    page.heading("Models")
    page.text("The rates are the cautious ends of those measured on servers that the model had not seen.")
    page.table(
        pl.DataFrame(
            [{n: getattr(card, n) for n in ("target", "proto", "kind", "tpr", "fpr")} for card in cards]
        )
    )
    return page


def _evidence(page: Page, decided: pl.DataFrame) -> None:
    share = (pl.col("positives") / pl.col("flows")).round(2).alias("share")
    servers = decided.select(*verdicts.SERVER, "verdict", "flows", share).sort("verdict", -pl.col("share"))
    worst = servers.lazy().group_by(verdicts.SERVER).first()
    points = (
        worst.select("verdict", pl.col("flows").round_sig_figs(2), "share")
        .unique()
        .collect(engine="streaming")
    )
    page.heading("Evidence")
    with page.chart(
        "Each server, for the target that it resembles most. Servers with the same counts overlap."
    ) as axes:
        for verdict, colour in zip(verdicts.VERDICTS.categories, ("C1", "C4", "C6", "C0"), strict=True):
            if len(own := points.filter(pl.col("verdict") == verdict)):
                axes.scatter(
                    own["flows"],
                    own["share"],
                    s=18,
                    c=colour,
                    alpha=0.7,
                    label=verdict,
                    rasterized=len(own) > 2000,
                )
        axes.set(xscale="log", xlabel="flows judged", ylabel="share of positive flows", ylim=(-0.05, 1.05))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
