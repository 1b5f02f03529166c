"""Parses a segment of a TSV log with ZAT, which must only ever see one plain header and whole rows."""

from tempfile import NamedTemporaryFile

import numpy as np
import polars as pl
from zat.log_to_polars import LogToPolars

from pytools.flows.logs.layout import Layout
from pytools.flows.logs.rows import Parsed, schema_of, times
from pytools.flows.logs.segments import Segment, count_byte
from pytools.flows.logs.vectors import parse_vectors
from pytools.flows.table import Evidence, Schema


def parse_tsv(segment: Segment, evidence: Evidence) -> Parsed:
    layout, parsed = segment.layout, Parsed()
    schema = schema_of(evidence, has_packets="packet.lengths" in layout.names)
    data = segment.data.replace(b'"', b"'")  # ZAT would take it for a quotation mark
    if layout.separator != "\t":
        data = data.replace(layout.separator.encode(), b"\t")
    raw, lines = _clean_rows(data, segment, schema), np.arange(segment.lines)
    if raw is None:
        raw, lines, parsed.bad_lines = _salvaged_rows(data, segment)
    columns, damaged = [], pl.repeat(False, len(raw), eager=True)
    for name, dtype in schema.items():
        if name not in raw.columns:
            columns.append(pl.repeat(None, len(raw), dtype=dtype, eager=True).alias(name))
            continue
        given = raw[name]
        if layout.unset_field != "-" and given.dtype == pl.String:
            given = given.replace(layout.unset_field, None)
        columns.append(_typed(given, dtype, layout))
        if columns[-1].null_count() > given.null_count():
            damaged |= columns[-1].is_null() & given.is_not_null()
    parsed.add(pl.DataFrame(columns), lines, evidence, damaged)
    return parsed


def _clean_rows(data: bytes, segment: Segment, schema: Schema) -> pl.DataFrame | None:
    """The rows with their numbers parsed, unless one of them is out of the ordinary."""
    names = segment.layout.names
    if segment.unfinished or count_byte(data, b"\t") != segment.lines * (len(names) - 1):
        return None
    numbers = {name: dtype for name, dtype in schema.items() if dtype.is_numeric()} | {"ts": pl.Float64()}
    try:
        rows = _load(data, names, numbers)
    except pl.exceptions.PolarsError:
        return None
    return rows if len(rows) == segment.lines else None


def _salvaged_rows(data: bytes, segment: Segment) -> tuple[pl.DataFrame, np.ndarray, list[int]]:
    """The rows that have the right number of fields, as text; their lines; and the lines that do not."""
    names, text = segment.layout.names, pl.col("text")
    tabs = text.str.count_matches("\t", literal=True)
    lines = (
        pl.DataFrame({"text": data.decode(errors="replace").split("\n")})
        .with_row_index("line")
        .filter(text.str.strip_chars() != "")
        .with_columns(pl.when(tabs >= len(names)).then(text.str.strip_chars_end("\t ")).otherwise(text))
        .with_columns(whole=(tabs == len(names) - 1) & ~(text.str.ends_with("\t") & segment.unfinished))
    )
    whole, broken = lines.filter("whole"), lines.filter(~pl.col("whole"))
    if whole.is_empty():
        rows = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    else:
        rows = _load(
            whole["text"].str.replace_all("[#\r\ufeff]", "?").str.join("\n").item().encode(), names, {}
        )
    return rows, whole["line"].to_numpy(), broken["line"].to_list()


def _load(data: bytes, names: tuple[str, ...], types: Schema) -> pl.DataFrame:
    """Each column is its own Zeek type, so that ZAT neither guesses nor rounds intervals."""
    places = [f"c{place}" for place in range(len(names))]
    reader = LogToPolars()
    reader.type_map = {place: types.get(name, pl.String) for place, name in zip(places, names, strict=True)}
    with NamedTemporaryFile(prefix="pytools-", suffix=".log") as scratch:
        scratch.write("#fields\t{0}\n#types\t{0}\n".format("\t".join(places)).encode())
        scratch.write(b"#" * 8192 + b"\n")  # keeps the rows out of the block that ZAT decodes for the header
        scratch.write(data)
        scratch.flush()
        rows: pl.DataFrame = reader.create_dataframe(scratch.name).rechunk()
    return pl.DataFrame({name: rows[place] for place, name in zip(places, names, strict=True)})


def _typed(column: pl.Series, dtype: pl.DataType, layout: Layout) -> pl.Series:
    if column.name == "ts":
        return times(column)
    if isinstance(dtype, pl.List):
        if (layout.set_separator, layout.empty_field) != (",", "(empty)"):
            column = column.replace(layout.empty_field, "(empty)")
            column = column.str.replace_all(layout.set_separator, ",", literal=True)
        return parse_vectors(column, dtype)
    if dtype == pl.Boolean:
        return pl.select(
            pl.when(column == "T").then(True).when(column == "F").then(False).alias(column.name)
        )[column.name]
    return column.cast(dtype, strict=False)
