"""index_out_of_bounds: which index, where it came from, and which side is at fault."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.indices import Indexing
from onnxscope.diagnosis.explainers.swapped_inputs import misnamed_mask, swapped_inputs
from onnxscope.diagnosis.input_sizes import (
    axis_text,
    is_dynamic,
    largest_that_works,
    working_resizing,
)
from onnxscope.display import count, element_text
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph.analysis import Dependence, dependence_of
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.provenance import Element, Step, Trace

_POSITIONS = re.compile(r"position|(?<![a-z])pos(?![a-z])", re.IGNORECASE)
_TOKENS = re.compile(r"input_ids|token(?!_type)|word|^ids?$", re.IGNORECASE)
_MOST_TRACED = 32
_MOST_LISTED_VALUES = 256


@dataclass(frozen=True, slots=True)
class IndexCause:
    trace: Trace
    cause: str | None
    fix: Fix | None = None
    others: tuple[Source, ...] = ()


def explain(context: Context, step: Step) -> Finding | None:
    indexing = Indexing.of(step)
    if indexing is None or not indexing.outside.any():
        return None
    blame, table = _blame(context, step, indexing), indexing.table
    bad = int(indexing.outside.sum())
    tally = phrase(
        "{outside:,} of {indices} {verb} out of range",
        outside=public(bad),
        indices=public(count(indexing.outside.size, "index", "indices")),
        verb=phrase("is") if bad == 1 else phrase("are"),
    )
    first, *rest = (*blame.trace.sources, *blame.others)
    return Finding(
        kind="index_out_of_bounds",
        severity="error",
        **step.node.place(step.iterations),
        message=phrase(
            "index {index} is outside {table}", index=indexing.value, table=_table_text(indexing)
        ),
        details=(("table", f"{table.address.id}  {context.run.type(table.address)}"),),
        cause=blame.cause,
        sources=(replace(first, note=f"{first.note}; {tally}" if first.note else tally), *rest),
        path=blame.trace.path,
        fix=blame.fix,
    )


def _table_text(indexing: Indexing) -> Phrase:
    axis, size = public(indexing.axis), public(indexing.rows)
    if indexing.axis == 0 and indexing.rows:
        rows = phrase("row") if indexing.rows == 1 else phrase("rows")
        return phrase("a table of {size:,} {rows}", size=size, rows=rows)
    if indexing.rows:
        return phrase("axis {axis}, which has size {size:,}", axis=axis, size=size)
    if indexing.axis == 0:
        return phrase("an empty table")
    return phrase("axis {axis}, which is empty", axis=axis)


def _blame(context: Context, step: Step, indexing: Indexing) -> IndexCause:
    tracer = context.tracer
    size = tracer.trace(indexing.table.extent(indexing.axis))
    if indexing.rows == 0:
        return _empty_table(context, size)
    index = tracer.trace(indexing.first, innocent=tracer.contributors(indexing.sound_neighbors()))
    source = index.source
    if source.kind != "input_dim" and (length := _counted_length(context, indexing, index)):
        return _too_long(context, indexing, length, size)
    if source.kind == "input":
        swap = swapped_inputs(context, step, indexing, source)
        swap = swap or misnamed_mask(context, step, source.name)
        return IndexCause(index, *swap) if swap else _bad_input(context, indexing, index, size)
    if source.kind == "input_dim" and _varies(context, source):
        return (
            _past_a_size(context, indexing, index, size)
            if _varies(context, size.source)
            else _too_long(context, indexing, index, size)
        )
    if index.hops[0].axis is not None and source.kind != "node":
        if _varies(context, size.source):
            return _too_short(context, indexing, index, size)
        return _table_too_short(indexing, index, size)
    if source.kind == "constant":
        return _bad_constant(context, indexing, index, size)
    return IndexCause(index, None, others=size.sources)


def _varies(context: Context, source: Source) -> bool:
    return (
        source.kind == "input_dim"
        and source.axis is not None
        and is_dynamic(context, source.name, source.axis)
    )


def _axis(context: Context, source: Source) -> Phrase:
    return phrase("{where}", where=public(axis_text(context, source.name, source.axis or 0)))


def _element(source: Source) -> Phrase:
    return phrase("{element}", element=public(element_text(source.name, source.index)))


def _counted_length(context: Context, indexing: Indexing, index: Trace) -> Trace | None:
    """Positions 0, 1, 2, ... are none of them wrong: the length that they count is."""
    axis = indexing.ramp_axis()
    if axis is None or (
        index.source.kind == "input" and indexing.first.index[axis] < indexing.rows - 2
    ):
        return None
    length = context.tracer.trace(indexing.indices.extent(axis))
    return length if _varies(context, length.source) else None


def _too_long(context: Context, indexing: Indexing, length: Trace, size: Trace) -> IndexCause:
    source = length.source
    assert source.axis is not None
    where, fed = _axis(context, source), source.value
    excess = int(np.abs(indexing.indices.array[indexing.peers]).max()) - (indexing.rows - 1)
    found = largest_that_works(context, source.name, source.axis, fed - excess)
    has_length = phrase("{where} has length {length:,}", where=where, length=public(fed))
    if found is None:
        cause = phrase("the index grows with the input: {has_length}", has_length=has_length)
        return IndexCause(length, cause, others=size.sources[:1])
    limit, evidence = public(found[0]), found[1]
    cause = phrase(
        "{has_length}, and this table limits it to {limit:,}", has_length=has_length, limit=limit
    )
    if found[0] == 1:  # One token of a sentence is no remedy.
        fix = Fix("export again with a table as long as the input")
    else:
        text = phrase(
            "shorten that axis to at most {limit:,}, feed it in chunks, or export a longer table",
            limit=limit,
        )
        fix = evidence.fix(text, phrase("at {limit:,}, the model runs", limit=limit))
    return IndexCause(length, cause, fix, size.sources[:1])


def _past_a_size(context: Context, indexing: Indexing, index: Trace, size: Trace) -> IndexCause:
    """Both the index and the table's size follow from the inputs' sizes."""
    if (index.source.name, index.source.axis) != (size.source.name, size.source.axis):
        return _too_long(context, indexing, index, size)
    cause = phrase(
        "the index and the table's size both follow from {where}: a count is used as a position",
        where=_axis(context, index.source),
    )
    return IndexCause(index, cause)


def _too_short(context: Context, indexing: Indexing, index: Trace, size: Trace) -> IndexCause:
    source = size.source
    assert source.axis is not None
    values = indexing.indices.array[indexing.peers]
    needed = source.value + max(int(values.max()) + 1, -int(values.min())) - indexing.rows
    cause = phrase(
        "the model reads position {index}, but {where} has only length {length:,}",
        index=indexing.value,
        where=_axis(context, source),
        length=public(source.value),
    )
    if steps := _unrolled_steps(context, indexing):
        cause = phrase(
            "{cause}. It reads each of the first {steps:,} positions in turn: a Python loop was "
            "unrolled at export, and its count was frozen at the length that was traced",
            cause=cause,
            steps=public(steps),
        )
        advice = "export again with the loop scripted or vectorized, so that it follows the input"
        return IndexCause(size, cause, Fix(advice), index.sources[:1])
    return IndexCause(size, cause, _lengthened(context, source, needed), index.sources[:1])


def _unrolled_steps(context: Context, indexing: Indexing) -> int | None:
    """How many Gathers read this tensor at the stored positions 0, 1, 2 and so on, if several do."""
    readers = (
        n for n in context.graph.consumers(indexing.table.address.id) if n.standard_op == "Gather"
    )
    stored = (context.graph.tensor(reader.inputs[1]) for reader in readers)
    positions = {int(tensor.value()) for tensor in stored if tensor.stored_shape == ()}
    # Up to three may well be the colors of a pixel, or the queries, keys and values.
    return (
        len(positions) if len(positions) > 3 and positions == set(range(len(positions))) else None
    )


def _lengthened(context: Context, source: Source, size: int, text: str = "") -> Fix | None:
    evidence = working_resizing(context, source.name, source.axis or 0, size)
    text = text or phrase("lengthen that axis to at least {least:,}", least=size)
    outcome = phrase("at {least:,}, the model runs", least=size)
    return evidence.fix(text, outcome) if evidence else None


def _table_too_short(indexing: Indexing, index: Trace, size: Trace) -> IndexCause:
    origin = index.hops[0]
    cause = phrase(
        "the index ranges over axis {along} of {tensor}, of size {length:,}, "
        "but the table has only {size:,}",
        along=public(origin.axis),
        tensor=public(origin.tensor),
        length=public(origin.value),
        size=public(indexing.rows),
    )
    return IndexCause(
        size, cause, Fix("make the two the same size, and export again"), index.sources[:1]
    )


def _empty_table(context: Context, size: Trace) -> IndexCause:
    source = size.source
    if source.kind == "input_dim" and source.axis is not None:
        cause = f"the table is empty because {axis_text(context, source.name, source.axis)} is"
        if source.value == 0:
            text = "feed at least one element on that axis"
            return IndexCause(size, cause, _lengthened(context, source, 1, text) or Fix(text))
        fixes = (_lengthened(context, source, source.value + more) for more in range(1, 5))
        return IndexCause(size, f"{cause} too short", next(filter(None, fixes), None))
    if source.kind == "node":
        cause = f"the table is empty because {source.name} gave nothing for these inputs"
        return IndexCause(size, cause, Fix("handle the empty case before indexing"))
    return IndexCause(
        size,
        "the table is empty in the model itself",
        Fix(f"give {source.name} its rows, or remove this lookup, and export again"),
    )


def _bad_input(context: Context, indexing: Indexing, index: Trace, size: Trace) -> IndexCause:
    source = index.source
    element = phrase("{element} = {value}", element=_element(source), value=source.value)
    last = public(indexing.rows - 1)
    direct = all(hop.value == source.value for hop in index.hops)
    if not direct:
        cause = phrase(
            "{element} becomes index {index}; the valid ones are 0 to {last:,}",
            element=element,
            index=indexing.value,
            last=last,
        )
    elif _varies(context, size.source):
        where = _axis(context, size.source)
        cause = phrase("{element} points past the end of {where}", element=element, where=where)
    else:
        cause = phrase(
            "{input} holds {what} that this table does not have; it has 0 to {last:,}",
            input=public(source.name),
            what=phrase("a position") if _holds_positions(source.name) else phrase("an id"),
            last=last,
        )
    fix = context.trials.first_that_works(_input_fixes(context, indexing, source, direct))
    return IndexCause(
        index,
        cause,
        fix or Fix(phrase("correct {element}", element=element)),
        size.sources[:1] if _varies(context, size.source) else (),
    )


def _holds_positions(name: str) -> bool:
    return bool(_POSITIONS.search(name))


def _likely_slip(name: str) -> Phrase:
    """What most often puts a value out of range in an input of this name."""
    if _holds_positions(name):
        return phrase(": the model was exported for no longer a sequence")
    if _TOKENS.search(name):
        return phrase(": check that it was made with this model's vocabulary")
    return phrase("")


def _input_fixes(
    context: Context, indexing: Indexing, source: Source, direct: bool
) -> Iterator[Fix]:
    name, array = source.name, context.feeds[source.name]

    def within(low: Any, high: Any, advice: Phrase | None = None) -> Fix:
        text = phrase(
            "keep {input} within {low} to {high}{advice}",
            input=public(name),
            low=public(low) if advice is not None else low,
            high=public(high) if advice is not None else high,
            advice=advice or phrase(""),
        )
        return Fix(text, edits=(Edit("clip", name, {"min": low, "max": high}),))

    def origins(mask: Any, order: Any) -> list[Source]:
        chosen = [flat for flat in order if mask.flat[flat]][:_MOST_TRACED]
        elements: list[Element] = [indexing.indices.at_flat(flat) for flat in chosen]
        return [
            s
            for e in elements
            if (s := context.tracer.trace(e).source).name == name and s.kind == "input"
        ]

    if direct:
        yield within(0, indexing.rows - 1, _likely_slip(name))
    by_value = np.argsort(indexing.indices.array, axis=None)
    sound = indexing.peers & ~indexing.outside
    good = [s.value for s in origins(sound, by_value)[:1] + origins(sound, by_value[::-1])[:1]]
    if array.dtype.kind in "iu" and not direct:
        # Most often the index is the id plus an offset.
        offset = indexing.value - source.value
        yield within(max(-offset, 0), indexing.rows - 1 - offset)
    indices = [
        source.index,
        *(s.index for s in origins(indexing.outside, by_value) if s.index != source.index),
    ]
    for value in dict.fromkeys([*good[::-1], 0, 1]):
        others = f" and {count(len(indices) - 1, 'more element')}" if indices[1:] else ""
        text = phrase(
            "correct {element}{others}, to {example} for example",
            element=_element(source),
            others=public(others),
            example=value,
        )
        yield Fix(text, edits=(Edit("set_elements", name, {"indices": indices, "value": value}),))
    if good:
        yield within(min(good), max(good))


def _bad_constant(context: Context, indexing: Indexing, index: Trace, size: Trace) -> IndexCause:
    source = index.source
    id = source.id or source.name
    stored = context.graph.tensor(id).value()
    if _varies(context, size.source):
        if stored.size == 1:
            return _too_short(context, indexing, index, size)
        where = axis_text(context, size.source.name, size.source.axis or 0)
        cause = (
            "these indices were frozen at export, for a longer input; "
            f"{where} has length {size.source.value:,}"
        )
        fix = Fix("compute them from the input's shape, and export again")
        return IndexCause(index, cause, fix, size.sources[:1])
    cause = f"the model itself holds this value; the valid indices are 0 to {indexing.rows - 1:,}"
    if dependence_of(context.graph)[indexing.indices.address.id] == Dependence.VALUES:
        cause += ", and these inputs select it"
    fixes = []
    if stored.size <= _MOST_LISTED_VALUES and stored.dtype.kind == "i":
        mended = stored.copy()
        mended[source.index] = (
            source.value - indexing.value + (indexing.rows - 1 if indexing.value > 0 else 0)
        )
        text = phrase(
            "correct {element}; {nearest} is the nearest value that fits",
            element=_element(source),
            nearest=mended[source.index],
        )
        edit = Edit("set_constant", id, {"value": mended.tolist()})
        guess = phrase("that value is a guess: only the model's source says which one was meant")
        fixes.append(Fix(text, edits=(edit,), loses=guess))
    return IndexCause(
        index,
        cause,
        context.trials.first_that_works(fixes) or Fix("correct that constant, and export again"),
        size.sources[:1],
    )
