"""CSV as spreadsheets save it. A fault is a ValueError, whose text follows the file's name."""

import csv
import io
import re
import reprlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from onnxscope.display import count
from onnxscope.inputs.json_text import decoded
from onnxscope.inputs.naming import Side
from onnxscope.inputs.tables import Column

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t;|,"  # On a tie the comma loses, since it may be a decimal mark.
_ROWS_TO_SNIFF = 200
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_WORDS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand, or about one.

Row = tuple[int, list[str]]  # A line's number, and its cells.


def csv_columns(data: bytes, side: Side) -> list[Column]:
    """The columns below any title, without empty rows. The csv module keeps each row's line."""
    text = decoded(data).rstrip("\x1a")
    delimiter = max(_DELIMITERS, key=lambda mark: _regular_rows(text, mark))
    rows = _rows(text, delimiter)
    if not rows:
        raise ValueError("it is empty")
    start = _first_of_table(rows, side)
    if start:
        side.note(f"What is above line {rows[start][0]} was left out, as a title.")
    rows = rows[start:]
    header, has_header = rows[0][1], _is_header(rows, side)
    width = len(_trimmed(header) if has_header else header)
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {line} has {count(len(cells), 'cell')}, and line {rows[0][0]} has {width}. "
                "Quote a cell that holds the separator, and remove any remarks or totals"
            )
    used = [at for at in range(width) if any(cells[at] for _, cells in rows)]
    if has_header:
        names, rows = header, [row for row in rows[1:] if row[1] != header]
    else:
        names = [f"column {at + 1}" for at in range(width)]
    mark = _decimal_mark([cells[at] for _, cells in rows for at in used], delimiter)
    return [_column(names[at], [(n, cells[at]) for n, cells in rows], mark) for at in used]


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append((reader.line_num, stripped))
            if len(rows) == most:
                break
    except csv.Error as error:
        raise ValueError(f"it is not CSV in line {reader.line_num}: {error}") from None
    return rows


def _regular_rows(text: str, delimiter: str) -> int:
    """How many of the first rows it splits into the same number of cells."""
    widths = Counter(len(cells) for _, cells in _rows(text, delimiter, _ROWS_TO_SNIFF))
    width, rows = widths.most_common(1)[0] if widths else (1, 0)
    return rows if width > 1 else 0


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(at for at, cell in enumerate(cells) if cell) + 1]


def _first_of_table(rows: Sequence[Row], side: Side) -> int:
    """The row that names the most inputs; or else the first that is no title."""
    named = [sum(bool(side.by_spelling(cell)) for cell in cells) for _, cells in rows[:20]]
    if max(named) > 1 or (max(named) and len(side.required) > 1):
        return named.index(max(named))
    width = max(sum(map(bool, cells)) for _, cells in rows[:_ROWS_TO_SNIFF])
    for at, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell]
        is_title = _is_word(filled[0]) and 2 * len(filled) <= width and not named[min(at, 19)]
        if not is_title:
            return at
    return 0


def _is_word(cell: str) -> bool:
    return not (_NUMBER.fullmatch(_plain(cell)) or cell.lower() in _MISSING)


def _is_header(rows: Sequence[Row], side: Side) -> bool:
    first = rows[0][1]
    filled = [cell for cell in first if cell]
    # pandas numbers the columns of a bare matrix.
    is_numbered = len(filled) > 1 and filled == [str(at) for at in range(len(filled))]
    has_floats = any(set(".,") & set(cell) for _, cells in rows[1:3] for cell in cells)
    is_named = any(map(side.by_spelling, filled)) or 2 * sum(map(_is_word, filled)) > len(filled)
    return is_named or (is_numbered and (has_floats or not first[0]))


def _plain(cell: str) -> str:
    return _WORDS.get(cell.lower(), cell).replace("\u2212", "-")


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """The mark that the table's unambiguous numbers use, or "" if none of them shows it."""
    numbers = [cell for cell in map(_plain, cells) if _NUMBER.fullmatch(cell)]
    clear = [cell for cell in numbers if not _GROUPED.fullmatch(cell)]
    marks = Counter(mark for cell in clear for mark in ".," if mark in cell)
    return marks.most_common(1)[0][0] if marks else "" if delimiter == ";" else "."


def _column(name: str, cells: Sequence[tuple[int, str]], mark: str) -> Column:
    written = np.array([cell for _, cell in cells], object)
    numbers: list[float] = []
    for line, cell in cells:
        plain = _plain(cell)
        if cell.lower() in _MISSING:
            numbers.append(np.nan)
        elif not _NUMBER.fullmatch(plain):
            fault = f"line {line} has {reprlib.repr(cell)}, which is no plain number"
            return Column(name, written, written, fault)
        elif (set(".,") & set(plain)) - {mark}:
            fault = (
                f"line {line} has {cell!r}, whose mark may start decimals or group thousands. "
                "Write every number with a decimal point, and without groups"
            )
            return Column(name, written, written, fault)
        else:
            is_integer = plain.lstrip("+-").isdecimal() and len(plain) < 19
            numbers.append(int(plain) if is_integer else float(plain.replace(",", ".")))
    return Column(name, np.array(numbers), written)
