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
    wanted = {}
    for name in analysis.limits:
        earlier = first.get(name) or _FIRST_SIZE
        length = (_FIRST_SIZE, 2 * earlier - 3, earlier // 2 + 1)[turn]
        wanted[name] = batch if _is_batch(analysis, name) else max(length, 2)
    if decoder and (sizes := _decoding_step(analysis, decoder, wanted, is_first=turn == 0)):
        return sizes
    return analysis.nearest_sizes(wanted) or wanted


def _decoding_step(
    analysis: Analysis, decoder: Decoder, wanted: Sizes, *, is_first: bool
) -> Sizes | None:
    """A prompt, or one token after a cache, with a mask that covers both."""

    def dim(id: str, axis: int) -> Dim:
        return (analysis.facts[id].shape or ())[axis]

    sizes = dict(wanted)

    def choose(dim: Dim, size: int | None) -> None:
        if str(dim) in sizes and size is not None:
            sizes[str(dim)] = size

    new, pasts = dim(decoder.tokens, 1), [dim(cache.past, cache.axis) for cache in decoder.growing]
    is_prompt = is_first and decoder.takes_first_step
    for past in pasts:
        choose(past, 0 if is_prompt else evaluate(pasts[0], sizes))
    # Many exports take several tokens only when the cache is empty.
    choose(new, None if is_prompt else 1)
    ties = [(past, pasts[0]) for past in set(pasts[1:])]
    if decoder.positions and len(analysis.facts[decoder.positions].shape or ()) > 1:
        ties.append((dim(decoder.positions, -1), new))
    if decoder.mask:
        ties.append((dim(decoder.mask, 1), pasts[0] + new))
    # An export may give the mask the tokens' own dim name, or a fixed length.
    ties = [(own, meant) for own, meant in ties if str(own) in sizes and own not in (new, pasts[0])]
    for own, meant in ties:
        choose(own, evaluate(meant, sizes))
    tied = [Constraint("equal", Side(own), Side(meant), "") for own, meant in ties]
    return sizes_near(sizes, [*analysis.input_constraints, *tied])


def _is_batch(analysis: Analysis, name: str) -> bool:
    shapes = (analysis.facts[tensor.id].shape or () for tensor in analysis.graph.inputs)
    leads_everywhere = all(str(dim) != name for shape in shapes for dim in shape[1:])
    return analysis.symbols[name].axis == 0 and leads_everywhere


def _computed_elements(analysis: Analysis, sizes: Sizes) -> int:
    """How many elements the nodes make whose number depends on these sizes."""
    shapes = Counter(facts.shape for facts in analysis.facts.values() if facts.shape)
    return sum(
        number * math.prod(evaluate(dim, sizes) or 1 for dim in shape)
        for shape, number in shapes.items()
        if not all(isinstance(dim, int) for dim in shape)
    )
