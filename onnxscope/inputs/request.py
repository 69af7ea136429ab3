"""How real data is to be read, and the notes that say what was done to it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxscope.display import printable

_collected: ContextVar[dict[str, None] | None] = ContextVar("input_notes", default=None)


@dataclass(frozen=True, slots=True, eq=False)
class Inputs:
    """Inputs or samples, with the choices that reading them needs. Any function takes it.

    Args:
        data: Anything that is taken as inputs, or by `sweep` as samples.
        preprocess: How an image's pixels are scaled: `imagenet`, `unit`, `signed`, `raw`, or the
            path of a `preprocessor_config.json`. By default, that file beside the model says.
        tokenizer: A `tokenizer.json`, its folder, or a fast tokenizer. By default, the file
            beside the model.
        fill: Whether to generate the inputs that `data` lacks, such as empty caches.

    >>> from onnxscope import example
    >>> prompt = onnxscope.Inputs({"input_ids": [[3, 9, 27]]}, fill=True)
    >>> onnxscope.run(example("decoder.onnx"), prompt)["logits"].shape
    (1, 3, 64)
    >>> onnxscope.Inputs("cat.png", preprocess="imagenet")
    """

    data: Any
    _: KW_ONLY
    preprocess: str | os.PathLike[str] | None = None
    tokenizer: Any = None
    fill: bool = False


@contextmanager
def collect_input_notes(notes: dict[str, None] | None = None) -> Iterator[dict[str, None]]:
    """Gather what is done to the inputs that are read in the block, as keys, each once."""
    notes = {} if notes is None else notes
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


def note(text: str) -> None:
    """Say what was done to the user's data. Where no report collects it, it is logged."""
    if (notes := _collected.get()) is None:
        logging.getLogger("onnxscope").warning(printable(text))
    else:
        notes[text] = None
