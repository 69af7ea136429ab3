"""Sequence ops. An element of a sequence has the item's position first in its index."""

from onnxscope.provenance.steps import Element, Index, Step, element_rules, replaced


@element_rules.register("SequenceAt")
def _item(step: Step, index: Index) -> list[Element]:
    return [step.data.at((step.input(1).array.item() % len(step.data.array), *index))]


@element_rules.register("SequenceConstruct")
def _constructed(step: Step, index: Index) -> list[Element]:
    return [step.input(index[0]).at(index[1:])]


@element_rules.register("SequenceInsert")
def _inserted(step: Step, index: Index) -> list[Element]:
    length = len(step.data.array)
    place = _position(step, 2, length, default=length)
    if index[0] == place:
        return [step.input(1).at(index[1:])]
    return [step.data.at((index[0] - (index[0] > place), *index[1:]))]


@element_rules.register("SequenceErase")
def _erased(step: Step, index: Index) -> list[Element]:
    length = len(step.data.array)
    place = _position(step, 1, length, default=length - 1)
    return [step.data.at((index[0] + (index[0] >= place), *index[1:]))]


@element_rules.register("SplitToSequence")
def _split(step: Step, index: Index) -> list[Element]:
    axis, (item, *within) = step.axis(0), index
    if len(within) < len(step.data.shape):  # keepdims=0
        return [step.data.at((*within[:axis], item, *within[axis:]))]
    before = sum(part.shape[axis] for part in step.result.array[:item])
    return [step.data.at(replaced(within, axis, before + within[axis]))]


@element_rules.register("ConcatFromSequence")
def _joined(step: Step, index: Index) -> list[Element]:
    axis = step.axis(0, len(index))
    position = index[axis]
    if step.node.attribute("new_axis", 0):
        return [step.data.at((position, *replaced(index, axis)))]
    for item, part in enumerate(step.data.array):
        if position < part.shape[axis]:
            return [step.data.at((item, *replaced(index, axis, position)))]
        position -= part.shape[axis]
    return []


def _position(step: Step, operand: int, length: int, *, default: int) -> int:
    given = step.input(operand).array.item() if step.node.input(operand) else default
    return given + length if given < 0 else given
