"""Results go to standard output or a file; progress, accounts and errors go to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pytools.cli.options import Form
from pytools.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

_SUFFIXES = {".csv": Form.CSV, ".json": Form.JSON, ".jsonl": Form.JSON, ".parquet": Form.PARQUET}


def say(line: str) -> None:
    """One line on standard error, with control characters spelled out."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


def emit(result: "pl.DataFrame | Iterable[pl.DataFrame]", form: Form | None, output: Path | None) -> None:
    """Write a table, whole or in batches."""
    import polars as pl

    from pytools.files import written_whole
    from pytools.report.tables import write_table

    batches = [result] if isinstance(result, pl.DataFrame) else result
    if output is not None:
        with written_whole(output) as scratch, scratch.open("wb") as out:
            write_table(batches, form or _SUFFIXES.get(output.suffix, Form.TABLE), out)
    elif form == Form.PARQUET and sys.stdout.isatty():
        raise UsageError("Parquet is binary: name a file with -o")
    else:
        write_table(batches, form or Form.TABLE, sys.stdout.buffer)
        sys.stdout.buffer.flush()


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that replaces the status line. Only a terminal shows it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield lambda status: spinner.update(text=Text("".join(filter(str.isprintable, status))))
