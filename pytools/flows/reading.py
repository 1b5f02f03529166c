"""Reads any mix of logs, captures and flow tables, and spreads the work on their flows.

Conn logs are read last, once it is known which periods the flow_shape logs beside them cover.
"""

import functools
import io
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Protocol

import polars as pl

from pytools.errors import InputError
from pytools.files import READ_ERRORS
from pytools.flows.account import Account
from pytools.flows.captures.reader import read_capture
from pytools.flows.inputs import HEAD, Input, NoFlows, evidence_in_log, find_inputs, form_of, shape_logs_in
from pytools.flows.logs.segments import Segment, segments
from pytools.flows.parquet import read_parquet
from pytools.flows.pieces import PIECE_BYTES, Part, Result, Span, Work, gathered, process
from pytools.flows.table import DEFAULT_DEPTH, Depth, Evidence
from pytools.parallel import Workers

REPEATED = "counted already"
_TABLE_ROWS = 1 << 16
#: A cut stream that was changed this many seconds ago may still be growing.
_WRITING = 3600


@dataclass
class Summary:
    """What one file turned out to hold."""

    evidence: Evidence | None = None
    """Set for Zeek logs only."""
    span: Span | None = None
    passed_over: str = ""
    """Why, if it holds no flows."""
    failed: bool = False
    """It must be read again next time."""


class Memory(Protocol):
    """What earlier runs have read."""

    def recall(self, path: Path) -> Summary | None:
        """The summary of a file that need not be read again."""

    def remember(self, path: Path, summary: Summary) -> None: ...


@dataclass
class Reader:
    depth: Depth = DEFAULT_DEPTH
    workers: Workers = field(default_factory=Workers)
    account: Account = field(default_factory=Account)
    memory: Memory | None = None
    status: Callable[[str], None] = lambda _: None
    sources: bool = False
    """Whether tables get the column `source`, with each row's file."""
    _unfinished: bool = False

    def map(self, work: Work[Result], paths: Sequence[Path], also: Sequence[Path] = ()) -> Iterator[Result]:
        """The results of `work` on every flow table in the inputs, and in `also` if those are still there.

        `work` runs in the workers.
        """
        rows = self.account.rows
        inputs = {source.path: source for source in find_inputs(paths, self.account)}
        absolute = {path.absolute() for path in inputs} if also else set()
        inputs |= {path: Input(path, named=False) for path in also if path not in absolute}
        files: dict[Input, Summary] = {}
        known: dict[Input, Summary] = {}
        self._survey(inputs.values(), files, known)
        conn_logs = [s for s, summary in (files | known).items() if summary.evidence == "conn" and s.named]
        for folder in dict.fromkeys(source.path.parent for source in conn_logs if self.depth.sizes):
            self._survey((s for s in shape_logs_in(folder) if s.path not in inputs), files, known)

        yield from self._read(
            work, {s: summary for s, summary in files.items() if summary.evidence != "conn"}, {}
        )
        covered = defaultdict(list)
        for source, summary in (files | known).items():
            if summary.evidence == "shape" and summary.span and self.depth.sizes:
                covered[source.path.parent.resolve()].append(summary.span)
        yield from self._read(
            work, {s: summary for s, summary in files.items() if summary.evidence == "conn"}, covered
        )

        self.account.files += sum(not summary.failed for summary in files.values())
        self.account.known_files += len(known)
        for source, summary in files.items():
            if self.memory and not (source.is_stream or summary.failed):
                self.memory.remember(source.path, summary)
        if paths and self.account.rows == rows and not known and not self._unfinished:
            self._explain_nothing(paths)

    def _survey(
        self, inputs: Iterable[Input], files: dict[Input, Summary], known: dict[Input, Summary]
    ) -> None:
        for source in inputs:
            try:
                if source.is_stream:
                    files[source] = Summary()
                elif self.memory and (summary := self.memory.recall(source.path)):
                    if summary.passed_over:
                        self.account.passed_over[str(source)] = summary.passed_over
                    else:
                        known[source] = summary
                else:
                    with source.opened() as stream:
                        head = next(_blocks(stream, HEAD), b"")
                    files[source] = Summary(evidence_in_log(source, head) if form_of(head) == "log" else None)
            except EOFError:
                files[source] = Summary()
            except (InputError, NoFlows, *READ_ERRORS) as error:
                self._refuse(source, error)
                if self.memory and isinstance(error, NoFlows):
                    self.memory.remember(source.path, Summary(passed_over=str(error)))

    def _refuse(self, source: Input, error: Exception) -> None:
        reason = "the compressed stream is cut short" if isinstance(error, EOFError) else str(error)
        reason = getattr(error, "strerror", None) or reason
        rotated = isinstance(error, FileNotFoundError) and not source.named
        if isinstance(error, NoFlows) or rotated or not source.should_hold_flows:
            self.account.passed_over[str(source)] = reason
        else:
            self.account.errors.append(f"{source}: {reason}")

    def _read(
        self, work: Work[Result], files: dict[Input, Summary], covered: dict[Path, list[Span]]
    ) -> Iterator[Result]:
        sources = list(files)
        parts = (
            Part(number, str(source), content, spans)
            for number, source in enumerate(sources)
            for spans in [tuple(covered.get(source.path.parent.resolve(), ())) if covered else ()]
            for content in self._contents(source, files[source])
        )
        outcomes = self.workers.map(functools.partial(process, work, self.sources), gathered(parts))
        for outcome in chain.from_iterable(outcomes):
            self.account.add(outcome.account)
            for number, (first, last) in outcome.spans:
                summary = files[sources[number]]
                before = summary.span or (first, last)
                summary.span = min(first, before[0]), max(last, before[1])
            for number, reason in outcome.errors.items():
                if not files[sources[number]].failed:
                    files[sources[number]].failed = True
                    self.account.errors.append(f"{sources[number]}: {reason}")
            yield from outcome.results

    def _contents(self, source: Input, summary: Summary) -> Iterator[Segment | pl.DataFrame]:
        warnings: list[str] = []
        try:
            written = 0 if source.is_stream else source.path.stat().st_mtime
            with source.opened() as stream:
                form = form_of(stream.peek(4))
                if form == "log":
                    contents: Iterable[Segment | pl.DataFrame] = segments(_blocks(stream, PIECE_BYTES))
                else:
                    tables = (
                        read_parquet(stream)
                        if form == "table"
                        else read_capture(stream, self.depth, warnings)
                    )
                    contents = chain.from_iterable(table.iter_slices(_TABLE_ROWS) for table in tables)
                for content in contents:
                    self.status(f"{self.account.rows:,} flows read; {source}")
                    yield content
        except EOFError as error:
            if self.memory is None or source.is_stream:
                self._refuse(source, error)
            elif time.time() - written < _WRITING:
                summary.failed = self._unfinished = True
            else:
                warnings.append("the compressed stream is cut short; read the rows before the cut")
        except NoFlows as error:
            summary.failed = True
            self._refuse(source, error)
        except (InputError, *READ_ERRORS) as error:
            summary.failed = True
            self._refuse(Input(source.path, named=not isinstance(error, FileNotFoundError)), error)
        self.account.warnings += [f"{source}: {warning}" for warning in warnings]

    def _explain_nothing(self, paths: Sequence[Path]) -> None:
        account = self.account
        reasons = account.errors or account.damage()
        reasons = reasons or [
            f"{name}: {why}" for name, why in account.passed_over.items() if Path(name) in paths
        ]
        names = ", ".join(str(Input(path, named=True)) for path in paths)
        raise InputError(
            "; ".join(reasons) or f"{names}: no rows of a conn or flow_shape log, and no captured flows"
        )


def read_table(
    paths: Sequence[Path],
    depth: Depth = DEFAULT_DEPTH,
    account: Account | None = None,
    status: Callable[[str], None] = lambda _: None,
    sources: bool = False,
) -> pl.DataFrame:
    """Every row of the inputs in one table, repeats included. Any input that cannot be used is an error.

    At a depth of no sizes, conn logs are read as they are, even beside flow_shape logs.
    """
    reader = Reader(depth, account=account or Account(), status=status, sources=sources)
    tables = list(reader.map(lambda table, _: table, paths))
    if reader.account.errors:
        raise InputError("; ".join(reader.account.errors))
    return pl.concat(tables, how="diagonal_relaxed")


def _blocks(stream: io.BufferedReader, size: int) -> Iterator[bytes]:
    """What comes before a cut or damage is yielded before the error."""
    step = size if isinstance(stream, io.BufferedReader) else 1 << 16
    while True:
        chunks, length = [], 0
        try:
            while length < size and (chunk := stream.read1(step)):
                chunks.append(chunk)
                length += len(chunk)
        except (EOFError, *READ_ERRORS):
            if chunks:
                yield b"".join(chunks)
            raise
        if not chunks:
            return
        yield b"".join(chunks)
