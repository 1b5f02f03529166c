"""Options that several commands share. Import nothing heavy here: `--help` must be quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Form(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


Format = Annotated[
    Form | None, typer.Option("--format", help="Result format. Default: by the suffix of -o, else table.")
]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write the result to this file.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write one page with charts.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Local workers. Default: one a core, up to 4.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed for every random choice.")]

Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="Zeek logs, captures, flow tables, folders, or - for stdin."),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", help="A shipped model's name or a model folder. Repeatable. Default: the shipped."
    ),
]
Local = Annotated[
    list[str] | None,
    typer.Option(metavar="CIDR", help="A local network. Repeatable. Default: what Zeek calls local."),
]
Labels = Annotated[Path, typer.Option(help="CSV with the columns ip, port, proto and label.")]
Target = Annotated[str, typer.Option(help="The label of the positive class.")]
Background = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="Input that is benign throughout. Repeatable.")
]
Alpha = Annotated[float, typer.Option(help="Bound on the sampling error of one verdict.")]
HostRule = Annotated[str, typer.Option(help="The host rule: hoeffding or sequential.")]
