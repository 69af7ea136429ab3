"""A table's columns as a model's inputs: by name, or in order for one matrix."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import count, join_words
from onnxscope.errors import InputError
from onnxscope.graph import element_type, is_float, numpy_dtype
from onnxscope.inputs.naming import Side
from onnxscope.inputs.texts import TEXT_KEYS, takes_tokens


@dataclass(frozen=True, slots=True)
class Column:
    """`values` are numbers if every cell is one or is empty. `cells` are as they were written."""

    name: str
    values: NDArray[Any]
    cells: NDArray[Any]
    fault: str | None = None  # Why it is no column of numbers, naming the first cell at fault.


def is_table(value: object) -> bool:
    """Whether it is a DataFrame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def frame_columns(frame: Any) -> list[Column]:
    columns = []
    for at, name in enumerate(frame.columns):
        series = frame.iloc[:, at]
        cells = series.to_numpy(object, copy=True)
        cells[series.isna().to_numpy()] = ""
        odd = (row for row, cell in enumerate(cells) if not _is_number(cell))
        if (row := None if series.dtype.kind in "biuf" else next(odd, None)) is not None:
            fault = f"row {row} has {reprlib.repr(cells[row])}, which is no number"
            columns.append(Column(str(name), cells, cells, fault))
        elif series.isna().any():
            columns.append(Column(str(name), series.to_numpy(float, na_value=np.nan), cells))
        else:
            columns.append(Column(str(name), np.array(cells.tolist()), cells))
    return columns


def table_feeds(columns: Sequence[Column], side: Side, name: str | None = None) -> dict[str, Any]:
    """All rows as one batch. `name` is the input that the user chose for the whole table."""
    if not columns or not len(columns[0].cells):
        raise InputError("The table has no rows.")
    named: dict[str, Column] = {}
    for column in columns:
        if input := side.by_spelling(column.name):
            if input in named:
                raise InputError(f"The table has two columns for {input!r}.")
            named[input] = column
    if not (name or named) and (texts := _texts(columns, side)):
        return texts
    matrix = name or side.only_one_left(())
    if matrix and not (matrix in named and _width(side, matrix) in (1, None)):
        return {matrix: _matrix(columns, matrix, side)}
    named = {name: named[name]} if name else named
    if not named:
        found = join_words(repr(column.name) for column in columns)
        raise InputError(
            f"No column is named after an {side.word}: it has {found}, and {side.summary}."
        )
    names = (column.name or f"column {at + 1}" for at, column in enumerate(columns))
    if unused := [name for name in names if side.by_spelling(name) not in named]:
        side.note(f"Columns that name no input were left out: {join_words(unused)}.")
    return {
        input: _shaped(_cast(c, input, side)[:, None], input, side) for input, c in named.items()
    }


def _texts(columns: Sequence[Column], side: Side) -> dict[str, list[str]]:
    """A data set's column of text, for a model that takes tokens. It is tokenized later."""
    found = (column for column in columns if column.name.lower() in TEXT_KEYS and column.fault)
    if side.word != "input" or not takes_tokens(side) or (column := next(found, None)) is None:
        return {}
    side.note(f"The text is the table's column {column.name!r}.")
    return {column.name.lower(): [str(cell) for cell in column.cells]}


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float | np.number | np.bool_) or (
        isinstance(cell, str) and not cell
    )


def _width(side: Side, name: str) -> int | None:
    """How many columns an input takes, or None if it does not say."""
    declared = side.declared(name)
    dims = declared.shape if declared and declared.shape is not None else (None, None)
    row = dims[1:] if len(dims) != 1 else dims
    known = [dim for dim in row if isinstance(dim, int)]
    return int(np.prod(known)) if len(known) == len(row) else None


def _matrix(columns: Sequence[Column], name: str, side: Side) -> NDArray[Any]:
    width = _width(side, name)
    # pandas writes its index as a first column without a name.
    if len(columns) != width and columns[1:] and columns[0].name in ("", "Unnamed: 0"):
        columns = columns[1:]
        side.note("The first column has no name, so it was left out as the rows' index.")
    names = join_words(column.name for column in columns)
    if width not in (None, len(columns)):
        raise InputError(
            f"{name!r} takes {count(width or 0, 'column')}, and the table has {len(columns):,}: "
            f"{names}. Keep only the model's features, in its order."
        )
    side.note(f"{name}: the table's columns in order, which are {names}.")
    return _shaped(np.stack([_cast(column, name, side) for column in columns], axis=1), name, side)


def _shaped(rows: NDArray[Any], name: str, side: Side) -> NDArray[Any]:
    """An input of rank 1 is a column, or else one row of several features."""
    declared = side.declared(name)
    dims = declared.shape if declared else None
    if dims is not None and len(dims) > 2 and _width(side, name):
        return rows.reshape(-1, *dims[1:])
    return rows[:, 0] if dims is not None and len(dims) < 2 and rows.shape[1] == 1 else rows


def _cast(column: Column, name: str, side: Side) -> NDArray[Any]:
    declared = side.declared(name)
    wanted = declared.dtype if declared else None
    if wanted == "string":
        return np.array([str(cell) for cell in column.cells], object)
    if column.fault:
        raise InputError(f"In the column {column.name!r}, {column.fault}.")
    with np.errstate(all="ignore"):
        cast = column.values.astype(numpy_dtype(element_type(wanted)) or np.float32)
    lost = (
        np.isinf(cast) != np.isinf(column.values) if is_float(cast.dtype) else cast != column.values
    )
    if lost.any():
        cell = column.cells[row := int(lost.argmax())]
        what = "an empty cell" if cell == "" else reprlib.repr(cell)
        raise InputError(
            f"In the column {column.name!r}, row {row} has {what}, which {wanted} cannot hold."
        )
    return cast
