"""Causes that lie in a value and not in an op: an input, an output, or a size that became a number.

With outputs alone, the reference may have been prepared or finished otherwise than the model. Each
such reading is tried, and counts only if the difference goes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.alternatives.fitting import FittedOperand, fit_operands
from onnxscope.comparison.alternatives.search import LEAST_GAIN_DB, Budget
from onnxscope.comparison.references.pytorch import ModuleReference
from onnxscope.display import join_words
from onnxscope.findings import Source
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import Dependence, dependence_of, op_set
from onnxscope.inputs import PRESETS
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.verification import Agreement, Array, compare_outputs, log_softmax

_MOST_TRIED = 24
_SCALING_OPS = op_set("Div Mul")


@dataclass(frozen=True, slots=True)
class ValueCause:
    """What the experiment showed, and the `node` to show it at if one is at fault."""

    cause: Phrase
    advice: Phrase
    source: Source
    node: Node | None = None
    details: tuple[tuple[str, Phrase], ...] = ()


Reading = tuple[ValueCause, dict[str, Array]]


def find_value_cause(
    experiment: Experiment, nodes: Sequence[Node], budget: Budget, module: ModuleReference | None
) -> ValueCause | None:
    """The first reading with which these nodes give the expected values."""
    if (before := experiment.agreement()) is None:
        return None

    def is_gone(after: Agreement | None) -> bool:
        return after is not None and bool(after) and _snr(after) >= _snr(before) + LEAST_GAIN_DB

    if found := _last_step(experiment, is_gone):
        return found
    readings = [*_other_inputs(experiment, nodes), *_frozen_numbers(experiment, nodes)]
    traced = _traced_constants(nodes, module) if module else ()
    for cause, values in chain(readings[:_MOST_TRIED], islice(traced, _MOST_TRIED)):
        if is_gone(experiment.agreement(values=values)):
            return cause
    fitted = fit_operands(experiment, nodes, budget)
    return _other_number(*fitted) if fitted else None


def _snr(agreement: Agreement) -> float:
    return min(metrics.scaled_snr_db for metrics in agreement.metrics.values())


def _other_number(found: FittedOperand, *rivals: FittedOperand) -> ValueCause:
    node, *others = found.nodes
    tensor = node.graph.tensor(found.tensor)
    cause = phrase(
        "its operand {name} is {own:.5g}, and the reference behaves as with {meant:.5g}",
        name=public(tensor.name),
        own=found.own,
        meant=found.meant,
    )
    details = []
    if others:
        labels = public(join_words((other.label for other in others), most=2))
        details.append(("also at", phrase("{nodes}", nodes=labels)))
    for rival in rivals[:2]:
        text = phrase(
            "{node} with {meant:.5g} in place of {own:.5g}: these inputs fit that too",
            node=public(rival.nodes[0].label),
            own=rival.own,
            meant=rival.meant,
        )
        details.append(("or", text))
    advice = phrase("look at the code that gives this number, or at a factor beside it")
    if not found.is_round:
        advice = phrase(
            "{advice}. If other inputs give another number, the reference works it out from them",
            advice=advice,
        )
    if dependence_of(node.graph)[tensor.id] == Dependence.SIZES:
        advice = phrase(
            "see how this number is worked out from a size. One trap is `n += 1`: under tracing "
            "a size is a tensor, so that changes every other name for it too"
        )
    return ValueCause(cause, advice, node.as_source(), node, tuple(details))


def _last_step(experiment: Experiment, is_gone: Callable[[Agreement], bool]) -> ValueCause | None:
    """One side ends in an activation that the other leaves to its caller."""
    (id, expected), results = next(iter(experiment.expected.items())), experiment.results() or {}
    ours, theirs = np.asarray(results.get(id)), np.asarray(expected)
    if ours.shape != theirs.shape or not (ours.size and ours.ndim and is_float(ours.dtype)):
        return None
    steps: dict[str, Callable[[Array], Array]] = {
        "Softmax": lambda x: np.exp(log_softmax(x)),
        "Softmax over axis 1": lambda x: np.exp(log_softmax(x, min(1, x.ndim - 1))),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "LogSoftmax": log_softmax,
        "L2 normalization": lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
    }
    for step, apply in steps.items():
        with np.errstate(all="ignore"):
            sides = {"reference": (apply(ours), theirs), "model": (ours, apply(theirs))}
        for side, (left, right) in sides.items():
            found = compare_outputs({id: left}, {id: right}, experiment.tolerance)
            if is_gone(found):
                names = {"side": public(side), "step": public(step)}
                return ValueCause(
                    phrase("only the {side} ends in a {step}: with it, the two match", **names),
                    phrase("apply the {step} on both sides, or on neither", **names),
                    experiment.run.graph.producers[id].as_source(),
                )
    return None


def _other_inputs(experiment: Experiment, nodes: Sequence[Node]) -> Iterator[Reading]:
    """The reference was given the same picture, prepared in another way."""
    read = {id for node in nodes for id in node.reads}
    for name, fed in experiment.run.inputs.items():
        if name in read and isinstance(fed, np.ndarray) and is_float(fed.dtype) and fed.ndim > 2:
            for words, array in _preparations(fed):
                names = {"input": public(name), "words": public(words)}
                cause = phrase("the reference behaves as if {input} were {words}", **names)
                advice = phrase("prepare {input} in the same way for both", **names)
                yield (
                    ValueCause(cause, advice, Source("input", name)),
                    {name: array.astype(fed.dtype)},
                )


def _preparations(image: Array) -> Iterator[tuple[str, Array]]:
    channels = next((axis for axis in (-3, -1) if image.shape[axis] == 3), None)
    if channels:
        yield "reversed in its channels, as between RGB and BGR", np.flip(image, channels)
    yield "divided by 255", image / 255
    yield "multiplied by 255", image * 255
    yield "scaled from 0 to 1 into -1 to 1", image * 2 - 1
    yield "scaled from -1 to 1 into 0 to 1", (image + 1) / 2
    if channels:
        shape = (3, 1, 1) if channels == -3 else (3,)
        imagenet = PRESETS["imagenet"]
        mean, std = np.reshape(imagenet.mean, shape), np.reshape(imagenet.std, shape)
        yield "normalized with ImageNet's mean and std", (image - mean) / std
        yield "not normalized with ImageNet's mean and std", image * std + mean


def _frozen_numbers(experiment: Experiment, nodes: Sequence[Node]) -> Iterator[Reading]:
    """A factor that tracing worked out from the example's size, as in `x.sum(1) / x.shape[1]`."""
    run = experiment.run
    sizes: dict[int, dict[object, str]] = {}
    for tensor in (tensor for tensor in run.graph.inputs if tensor.declared and tensor.id in run):
        dims = tensor.declared.shape if tensor.declared else None
        for axis, (dim, size) in enumerate(zip(dims or (), np.shape(run[tensor.id]), strict=False)):
            # A size of 1 gives a factor of 1, as does a reference that has no such factor.
            if size > 1 and not isinstance(dim, int):
                places = sizes.setdefault(size, {})
                places.setdefault(dim or (tensor.id, axis), f"axis {axis} of {tensor.name}")
    for node in (node for node in nodes if node in _SCALING_OPS):
        for tensor in map(node.graph.tensor, node.inputs):
            if tensor.stored_shape not in ((), (1,)) or not is_float(tensor.value().dtype):
                continue
            stored = tensor.value()
            for power in (1, -1, 0.5, -0.5) if 0 < stored.item() < math.inf else ():
                traced = stored.item() ** (1 / power)
                if traced < 1.5 or not math.isclose(traced, round(traced), rel_tol=1e-4):
                    continue
                for size, places in sizes.items():
                    cause = phrase(
                        "the export worked this constant out from a size of {traced:,}, and the "
                        "reference from {axes}, which is now {size:,}",
                        traced=round(traced),
                        axes=public(" or ".join(places.values())),
                        size=public(size),
                    )
                    advice = phrase(
                        "keep that size a tensor, without int() or len(), and export again"
                    )
                    found = ValueCause(cause, advice, Source("constant", tensor.name), node)
                    yield found, {tensor.id: np.full_like(stored, size**power)}


def _traced_constants(nodes: Sequence[Node], module: ModuleReference) -> Iterator[Reading]:
    """The module works a value out in a way that tracing cannot follow, as through numpy."""
    levels = dependence_of(nodes[0].graph)
    readers = {
        tensor: node
        for node in reversed(nodes)
        for tensor in map(node.graph.tensor, filter(None, node.inputs))
        if levels[tensor.id] == Dependence.CONSTANT and tensor.stored_shape is not None
    }
    sizes = {tensor: math.prod(tensor.stored_shape or ()) for tensor in readers}
    values = module.untraced_values(set(sizes.values())) if readers else []
    for tensor, node in readers.items():
        alike = [value for value in values if value.size == sizes[tensor]]
        if not alike:
            continue
        stored = tensor.value()
        alike = [value.reshape(stored.shape).astype(stored.dtype) for value in alike]
        cause = phrase(
            "{name} is a constant in the export, and the module has other values there for these "
            "inputs. Tracing stores what it cannot follow, as it was for the example",
            name=public(tensor.name),
        )
        advice = phrase(
            "compute it with PyTorch's ops, without numpy, .data, .item() or torch.tensor(), and "
            "export again; if it is a buffer or a cache, export the module as it is now"
        )
        found = ValueCause(cause, advice, Source("constant", tensor.name), node)
        yield from ((found, {tensor.id: v}) for v in alike if not np.array_equal(v, stored))
