"""Sequences and optionals. A tensor taken out gets a symbol for a dim in which the items differ."""

from dataclasses import replace
from typing import Any

from onnxscope.shapes.algebra import ceildiv, minimum, remainder, symbols_of
from onnxscope.shapes.facts import Facts, common_element, is_small, sequence_of
from onnxscope.shapes.rules.elementwise import dtype_of
from onnxscope.shapes.rules.slicing import pieces, require_total
from onnxscope.shapes.step import Step, UndecidedError, rule

_MOST_ITEMS = 512


def _element(step: Step) -> Facts:
    return step.inputs[0].element or Facts()


def _known_length(step: Step) -> Any:
    """Inside a Loop, a carried sequence's length is a symbol that no tensor can stand for."""
    length, named = step.inputs[0].length, step.inference.symbols.entries
    return length if all(symbol.name in named for symbol in symbols_of(length)) else None


def _taken_out(step: Step, dtype: str | None, shape: Any) -> Facts:
    if shape is None:
        raise UndecidedError("the rank of the sequence's items is unknown")
    if not step.inference.dependence.is_sized_by_values(step.node):
        return Facts(dtype, tuple(shape))
    return Facts(dtype, tuple(step.from_data(at) if d is None else d for at, d in enumerate(shape)))


@rule("SequenceEmpty")
def _empty(step: Step) -> Facts:
    return sequence_of((), dtype_of(step.attribute("dtype", 1)))


@rule("SequenceConstruct")
def _construct(step: Step) -> Facts:
    return sequence_of(step.inputs)


@rule("SequenceInsert")
def _insert(step: Step) -> Facts:
    sequence, item = step.inputs[:2]
    if sequence.items is not None and isinstance(at := step.scalar(2, len(sequence.items)), int):
        return sequence_of([*sequence.items[:at], item, *sequence.items[at:]])
    length = None if sequence.length is None else sequence.length + 1
    element = common_element([item] if sequence.length == 0 else [_element(step), item])
    return Facts(kind="sequence", element=element, length=length)


@rule("SequenceErase")
def _erase(step: Step) -> Facts:
    sequence, at = step.inputs[0], step.scalar(1, -1)
    items = list(sequence.items or ())
    if isinstance(at, int) and -len(items) <= at < len(items):
        del items[at]
        return sequence_of(items, _element(step).dtype)
    length = None if sequence.length is None else sequence.length - 1
    return Facts(kind="sequence", element=sequence.element, length=length)


@rule("SequenceAt")
def _at(step: Step) -> Facts:
    items, at = step.inputs[0].items, step.scalar(1)
    if items is not None and isinstance(at, int) and -len(items) <= at < len(items):
        return items[at]
    sequence, shape = step.inputs[0], list(_element(step).shape or ())
    if sequence.cut and isinstance(at, int) and sequence.length is not None:
        axis, each, total = sequence.cut
        shape[axis] = minimum(each, total - (at if at >= 0 else sequence.length + at) * each)
        return Facts(_element(step).dtype, tuple(shape))
    return _taken_out(step, _element(step).dtype, _element(step).shape)


@rule("SequenceLength")
def _length(step: Step) -> Facts:
    return Facts("int64", (), (_known_length(step),))


@rule("SplitToSequence")
def _split(step: Step) -> Facts:
    data, shape = step.inputs[0], step.shape()
    axis = step.axis(step.attribute("axis", 0), len(shape))

    def alike(length: Any, *size: Any) -> Facts:
        element = Facts(data.dtype, (*shape[:axis], *size, *shape[axis + 1 :]))
        return Facts(kind="sequence", element=element, length=length)

    if step.has(1) and step.shape(1):
        count, extremes = step.shape(1)[0], step.inputs[1].extremes
        is_listed = isinstance(count, int) and count <= _MOST_ITEMS and _has_values(step)
        if not is_listed or None in (sizes := step.values(1) or ()):
            return alike(count, extremes[0] if extremes and extremes[0] == extremes[1] else None)
        require_total(step, axis, sizes)
        return sequence_of(pieces(data, axis, sizes), data.dtype)
    if not step.has(1) and not step.attribute("keepdims", 1):
        return alike(shape[axis])
    each, total = step.scalar(1, 1), shape[axis]
    if each is None:
        return alike(None, None)
    count = ceildiv(total, each)
    if isinstance(count, int) and 0 < count <= _MOST_ITEMS:
        return sequence_of(pieces(data, axis, [*[each] * (count - 1), total - each * (count - 1)]))
    sequence = alike(count, each if remainder(total, each) == 0 else None)
    return replace(sequence, cut=(axis, each, total))


def _has_values(step: Step) -> bool:
    is_stored = step.node.graph.tensor(step.node.inputs[1]).origin.stored is not None
    return is_stored or step.inputs[1].values is not None


@rule("ConcatFromSequence")
def _concat(step: Step) -> Facts:
    sequence, element, stacks = step.inputs[0], _element(step), step.attribute("new_axis", 0)
    if element.shape is None:
        raise UndecidedError("the rank of the sequence's items is unknown")
    # Joining needs the other dims to agree, so any item's will do.
    shape: list[Any] = list((sequence.items or [element])[0].shape or ())
    axis = step.axis(step.attribute("axis"), len(shape) + stacks)
    length = _known_length(step)
    if stacks:
        shape.insert(axis, length)
    elif sequence.cut and sequence.cut[0] == axis:
        shape[axis] = sequence.cut[2]
    elif sequence.items:
        shape[axis] = sum((item.shape or ())[axis] for item in sequence.items)
    else:
        is_known = shape[axis] is not None and length is not None
        shape[axis] = shape[axis] * length if is_known else None
    if len(shape) == 1 and is_small(shape) and sequence.items:
        values = [value for item in sequence.items for value in item.array().ravel().tolist()]
        return Facts(element.dtype, tuple(shape), tuple(values))
    return _taken_out(step, element.dtype, shape)


@rule("Optional")
def _optional(step: Step) -> Facts:
    element = step.inputs[0] if step.has(0) else Facts.of_type(step.node.attribute("type"))
    return Facts(kind="optional", element=element)


@rule("OptionalHasElement")
def _has_element(step: Step) -> Facts:
    return Facts("bool", ())


@rule("OptionalGetElement")
def _get_element(step: Step) -> Facts:
    return _element(step) if step.inputs[0].kind == "optional" else step.inputs[0]
