"""The `pytools censoredplanet` commands."""

import typer

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Find what is blocked in Censored Planet dumps."
)
