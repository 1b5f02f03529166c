"""The page that `pytools censoredplanet evaluate --report` writes."""

import polars as pl

from pytools.report.page import Page


def page_models_page(table: pl.DataFrame, notes: list[str]) -> Page:
    page = Page("Block-page models")
    for note in notes:
        page.text(note)
    labels = [
        f"{kind}, {split} split, {name}"
        for kind, split, name in table.select("kind", "split", "input").iter_rows()
    ]
    for caption, column in (
        ("Share of the block pages found.", "recall"),
        ("Share of the other pages flagged.", "fpr"),
    ):
        page.bars(caption, labels, {column: table[column].fill_null(0).to_list()})
    page.table(table)
    return page
