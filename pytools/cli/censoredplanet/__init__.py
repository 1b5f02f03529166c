"""The `pytools censoredplanet` commands."""

import typer

from pytools.cli.censoredplanet import ingest, signatures, summary

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Find what is blocked in Censored Planet dumps."
)
app.command()(ingest.ingest)
app.command()(summary.summary)
app.add_typer(signatures.app, name="signatures")
