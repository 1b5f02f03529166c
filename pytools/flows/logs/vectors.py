"""Zeek's comma-separated vectors, parsed straight into list columns."""

import numpy as np
import polars as pl

from pytools.flows.kernels import kernel, signed
from pytools.flows.table import list_column, text_buffers

_COMMA, _MINUS, _POINT, _ZERO, _TRUE, _FALSE, _BRACKET = b",-.0TF("
_LARGEST = 2.0**31


def parse_vectors(texts: pl.Series, dtype: pl.List) -> pl.Series:
    """Null where the text is unset or is not a vector of numbers or of T and F."""
    starts, data = text_buffers(texts)
    values = np.empty(len(data) // 2 + len(texts), np.float32 if dtype.inner == pl.Float32 else np.int32)
    offsets, valid = _parse(starts, data, values)
    column = list_column(offsets, values[: offsets[-1]], valid)
    return column.cast(dtype).alias(texts.name)


@kernel
def _parse(starts: np.ndarray, data: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(len(starts), np.int64)
    valid = np.zeros(len(starts) - 1, np.bool_)
    filled = 0
    for row in range(len(valid)):
        at, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        one = np.uint64(1)  # unsigned indices spare a test for negative ones on every byte
        good = bool(at < end)
        if good and data[at] == _BRACKET:  # "(empty)"
            at = end
        while good and at < end:
            negative = data[at] == _MINUS
            at += np.uint64(negative)
            first, digits, scale = at, 0, 1.0
            while at < end and _ZERO <= data[at] <= _ZERO + 9:
                digits = digits * 10 + signed(data[at]) - _ZERO
                at += one
            if at < end and data[at] != _COMMA:
                if data[at] == _POINT:
                    at += one
                    while at < end and _ZERO <= data[at] <= _ZERO + 9:
                        digits = digits * 10 + signed(data[at]) - _ZERO
                        scale *= 0.1
                        at += one
                elif at == first and (data[at] == _TRUE or data[at] == _FALSE):
                    digits = signed(data[at] == _TRUE)
                    at += one
            value = digits * scale
            good = bool(first < at < first + np.uint64(19) and value < _LARGEST)
            good &= bool(at == end or (data[at] == _COMMA and at + one < end))
            if good:
                values[filled] = -value if negative else value
                filled += 1
            at += one
        valid[row] = good
        filled = filled if good else offsets[row]
        offsets[row + 1] = filled
    return offsets, valid
