"""How numbers, shapes and lists are spelled in messages."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def count(number: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `30,522 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def join_words(words: Iterable[object], *, most: int = 6, last: str = "and") -> str:
    """`a, b and c`; past `most`, `a, b and 7 more`."""
    items = [str(word) for word in words]
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def shape_text(shape: Iterable[object] | None) -> str:
    """`[batch, 3, ?]`."""
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def element_text(name: str, index: Sequence[int] | None) -> str:
    """`input_ids[0, 3]`; a scalar is its name alone."""
    return f"{name}{shape_text(index)}" if index else name


def number_text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        short = f"{value:.7g}"
        return short if any(c in short for c in ".en") else f"{short}.0"
    return repr(value) if isinstance(value, str) else str(value)


def shell_word(word: str) -> str:
    """Quoted for a command. Double quotes work in every shell, but only around harmless characters."""
    quoted = shlex.quote(word)
    return f'"{word}"' if quoted != word and not set(word) & set('"$`\\!%') else quoted


def size_text(size: float) -> str:
    """Bytes in decimal units: `326 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5 or unit == "GB":
            break
        size /= 1000
    return f"{size:.0f} {unit}" if size >= 10 or unit == "B" else f"{size:.1f} {unit}"
