"""The entry points that choose between packages."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import refuse_to_overwrite, require_writable, user_path

SNAPSHOT_SUFFIX, PAGE_SUFFIXES = ".onnxscope", (".html", ".htm")


def save(
    results: object,
    path: str | os.PathLike[str],
    *,
    note: str | None = None,
    tensors: str | Sequence[str] = "all",
    max_size: int | str | None = None,
    weights: bool | None = None,
    values: bool = True,
    budget: int | str | None = None,
    labels: Any = None,
    tokenizer: Any = None,
) -> Path:
    """Write a model, a result or a list of results as one file.

    The file says what it lacks. An earlier file stays as it was unless the whole new one is written.

    Args:
        results: A model, a result, or a list of results about one model.
        path: A `.onnxscope` snapshot holds the model and every value, bit for bit. An `.html` page
            opens in any browser; it has statistics for every tensor, and values up to `budget`.
        note: A note for whoever opens the file.
        tensors: Whose values to keep: "all", "findings" for those around the findings, or names.
        max_size: A cap on the file, in bytes or as text such as "25MB".
        weights: False leaves out the weights and their copies.
        values: False leaves out inputs and computed values, and weights too unless `weights=True`.
        budget: The room for values in a page. The default is "4MB".
        labels: The names of the classes, as for `plot`.
        tokenizer: What names the tokens, as for `plot`.

    Returns:
        The file's path.

    >>> from onnxscope import example
    >>> report = onnxscope.diagnose(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> onnxscope.save(report, "bug.onnxscope", note="Seen in version 3", weights=False)
    """
    target = checked_target(path)
    shared = to_share(results, target, note=note, tensors=tensors, weights=weights, values=values)
    if target.suffix.lower() in PAGE_SUFFIXES:
        from onnxscope.inspector import Naming, Subject, write_page

        subject = Subject([*shared, Naming(labels, tokenizer)])
        write_page(subject, target, budget=budget, max_size=max_size)
    elif budget is None:
        from onnxscope.inputs import given_names
        from onnxscope.snapshots import write_snapshot

        snapshot = shared[0]
        names = given_names(snapshot.graph, labels, tokenizer).over(snapshot.names)
        write_snapshot(replace(snapshot, names=names), target, max_size=max_size)
    else:
        raise OnnxscopeError("A budget is for a page. To cap a snapshot, give max_size.")
    return target


def to_share(
    results: object,
    target: Path,
    *,
    note: str | None = None,
    tensors: str | Sequence[str] = "all",
    weights: bool | None = None,
    values: bool = True,
) -> list[Any]:
    """What may go into the file: a Snapshot, and for a page the results that it has no place for."""
    weights = values if weights is None else weights
    for name, given in (("values", values), ("weights", weights)):
        if given not in (True, False):  # "no" is true, and would give a secret away.
            raise OnnxscopeError(f"{name} is True or False, not {given!r:.60}.")
    is_page, is_private = target.suffix.lower() in PAGE_SUFFIXES, not (weights and values)
    if is_page and note is None and tensors == "all" and not is_private:
        return [results]
    from onnxscope.snapshots import gather, selected, withheld

    others: list[object] = []
    whole = gather(results, note, others if is_page and not is_private else None)
    source = whole.graph.weights  # An opened snapshot may be saved again in its own place.
    refuse_to_overwrite([target], source.files_read - {None if is_page else source.snapshot_path})
    return [withheld(selected(whole, tensors), weights=weights, values=values), *others]


def checked_target(path: str | os.PathLike[str]) -> Path:
    """Where `save` would write. A command asks this before it starts a long job."""
    if not isinstance(path, str | os.PathLike):
        raise OnnxscopeError(f"A file is saved to a path, not to {type(path).__name__}.")
    target = user_path(path)
    if target.suffix.lower() not in (SNAPSHOT_SUFFIX, *PAGE_SUFFIXES):
        raise OnnxscopeError(
            f"Cannot tell what to write to {str(target)!r}. End it in .onnxscope or .html."
        )
    require_writable(target)
    return target
