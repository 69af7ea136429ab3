"""The sizes at which inputs are generated for a model that was given none."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from onnxscope.graph.analysis import Decoder, decoder_of
from onnxscope.shapes.algebra import Dim, evaluate
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.constraints import Constraint, Side
from onnxscope.shapes.limits import sizes_near

_FIRST_SIZE = 16
_BATCHES = (2, 3, 1)
# A model that computes more elements than this at the first sizes gets smaller batches. Whisper's
# smallest encoder computes 600 million at a batch of 2, and MiniLM 3 million.
_MANY_ELEMENTS = 100_000_000
_SMALL_BATCHES = (1, 2, 1)

Sizes = Mapping[str, int]


def sizes_to_try(analysis: Analysis) -> Iterator[Sizes]:
    """Up to three settings of the dynamic dims, each within the limits, and unlike each other.

    For a decoder, the first is a prompt with empty caches, and the others are cached steps.
    """
    decoder = decoder_of(analysis.graph)
    batches = _BATCHES
    first = _sizes_near(analysis, decoder, batches[0], 0, {})
    if _computed_elements(analysis, first) > _MANY_ELEMENTS:
        batches = _SMALL_BATCHES
        first = _sizes_near(analysis, decoder, batches[0], 0, {})
    yield first
    seen = [first]
    for turn, batch in enumerate(batches[1:], 1):
        if (sizes := _sizes_near(analysis, decoder, batch, turn, first)) not in seen:
            seen.append(sizes)
            yield sizes


def _sizes_near(
    analysis: Analysis, decoder: Decoder | None, batch: int, turn: int, first: Sizes
) -> Sizes:
    wanted, batches = {}, _batch_dims(analysis)
    for name in analysis.limits:
        earlier = first.get(name) or _FIRST_SIZE
        length = (_FIRST_SIZE, 2 * earlier - 3, earlier // 2 + 1)[turn]
        wanted[name] = batch if name in batches else max(length, 2)
    if decoder:
        is_prompt = turn == 0 and decoder.takes_first_step
        pasts = {str(_dim(analysis, cache.past, cache.axis)) for cache in decoder.growing}
        # Many exports take several tokens only when the cache is empty.
        step = dict.fromkeys(pasts, 0) if is_prompt else {str(_dim(analysis, decoder.tokens, 1)): 1}
        wanted |= {name: size for name, size in step.items() if name in wanted}
    return plausible_sizes(analysis, wanted) or analysis.nearest_sizes(wanted) or wanted


def sizes_beside(analysis: Analysis, known: Sizes, usual: Sizes) -> Sizes:
    """The `known` sizes of some inputs, and for the other dims, sizes that agree with them."""
    batches = _batch_dims(analysis)
    batch = next((size for name, size in known.items() if name in batches), None)
    sizes = {name: batch if batch and name in batches else usual[name] for name in usual}
    sizes |= known
    if decoder := decoder_of(analysis.graph):
        pasts = {str(_dim(analysis, cache.past, cache.axis)) for cache in decoder.growing}
        past = next((known[name] for name in pasts if name in known), None)
        if past is None and decoder.mask:  # A longer mask than the tokens tells of a cache.
            total, new = (_dim(analysis, id, 1) for id in (decoder.mask, decoder.tokens))
            past = evaluate(total - new, known)
        sizes |= {name: max(past, 0) for name in pasts if past is not None and name in sizes}
    return {**(plausible_sizes(analysis, sizes) or sizes), **known}


def plausible_sizes(analysis: Analysis, wanted: Sizes) -> Sizes | None:
    """The nearest sizes within the limits. A decoder's mask covers its cache and its new tokens."""
    ties = _ties(analysis, decoder) if (decoder := decoder_of(analysis.graph)) else []
    sizes = dict(wanted)
    for own, meant in ties:
        size = evaluate(meant, sizes)
        sizes |= {} if size is None else {str(own): size}
    tied = [Constraint("equal", Side(own), Side(meant), "") for own, meant in ties]
    return (
        sizes_near(sizes, [*analysis.input_constraints, *tied])
        if ties
        else analysis.nearest_sizes(wanted)
    )


def _ties(analysis: Analysis, decoder: Decoder) -> list[tuple[Dim, Dim]]:
    """Each input dim that has a name of its own, but that must follow from the others."""
    new = _dim(analysis, decoder.tokens, 1)
    past, *others = (_dim(analysis, cache.past, cache.axis) for cache in decoder.growing)
    ties = [(other, past) for other in dict.fromkeys(others)]
    if decoder.positions and len(analysis.facts[decoder.positions].shape or ()) > 1:
        ties.append((_dim(analysis, decoder.positions, -1), new))
    if decoder.mask:
        ties.append((_dim(analysis, decoder.mask, 1), past + new))
    return [(own, to) for own, to in ties if str(own) in analysis.limits and own not in (new, past)]


def _dim(analysis: Analysis, id: str, axis: int) -> Dim:
    return (analysis.facts[id].shape or ())[axis]


def _batch_dims(analysis: Analysis) -> set[str]:
    """The dims that are first in every input that has them."""
    shapes = (analysis.facts[tensor.id].shape or () for tensor in analysis.graph.inputs)
    later = {str(dim) for shape in shapes for dim in shape[1:]}
    return {name for name, symbol in analysis.symbols.items() if symbol.axis == 0} - later


def _computed_elements(analysis: Analysis, sizes: Sizes) -> int:
    """How many elements the nodes make whose number depends on these sizes."""
    shapes = Counter(facts.shape for facts in analysis.facts.values() if facts.shape)
    return sum(
        number * math.prod(evaluate(dim, sizes) or 1 for dim in shape)
        for shape, number in shapes.items()
        if not all(isinstance(dim, int) for dim in shape)
    )
