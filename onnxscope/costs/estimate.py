"""Infers a model's shapes along the branches that are counted, and counts its costs."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass

from onnxscope.costs.counting import CostCounter, Tally
from onnxscope.costs.sizes import TensorSizes, UnknownSizeError
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import Graph
from onnxscope.graph.analysis import CONVERSION_OPS, decoder_of, final_uses
from onnxscope.shapes import Analysis, InputDims, Settings

# How inference and counting name the sizes that the inputs' shapes do not decide.
_INNER_SIZE = re.compile(r"(n|unknown)_\w+|iterations(_\d+)?")


@dataclass(frozen=True, slots=True)
class Estimate:
    """`analysis` assumes no branch, so what it finds is true of the model. `sizes` may assume some.

    `dims` are all the sizes that were bound. `typical` has a made-up size for each other symbol.
    """

    analysis: Analysis
    sizes: TensorSizes
    tally: Tally
    dims: Mapping[str, int | tuple[int, ...]]
    typical: Mapping[str, int]


def estimate(
    graph: Graph, dims: Settings | None, taken: Mapping[str, str] | None = None
) -> Estimate:
    """`taken` are the branches that Ifs are known to take, by node id.

    Raises OnnxscopeError for a dim that the model does not have, or an impossible size.
    """
    inner = _inner_sizes(graph, dims) if isinstance(dims, Mapping) else {}
    of_inputs = {k: v for k, v in dims.items() if k not in inner} if dims and inner else dims
    analysis = Analysis(graph, of_inputs)
    only = {name: each.min for name, each in analysis.limits.items() if each.min == each.max}
    sizes = TensorSizes(analysis, only | inner)
    branches, notes = (taken, []) if taken else _decoding_step(sizes)
    if not branches:
        counter = CostCounter(sizes)
        tally = counter.count(graph)
        branches, notes = tally.guessed_branches, tally.branch_notes
    if branches:  # The shapes after an If are those of the branch that is counted.
        sizes = TensorSizes(Analysis(graph, of_inputs, branches=branches), only | inner)
        counter = CostCounter(sizes)
        tally = counter.count(graph)
        tally.branch_notes[:0] = notes
    for name in inner.keys() - counter.typical.keys():
        hint = did_you_mean(name, counter.typical)
        raise OnnxscopeError(f"The model has no dim {name!r} at these sizes.{hint}")
    tally.notes[:0] = [
        f"{n} is taken as {size}, the only size that works." for n, size in only.items()
    ]
    bound: dict[str, int | tuple[int, ...]] = {**analysis.binding.sizes, **inner}
    bound.update(analysis.binding.shapes)
    return Estimate(analysis, sizes, tally, bound, counter.typical)


def _inner_sizes(graph: Graph, dims: Settings) -> dict[str, int]:
    """The settings that name a size which depends on values, such as `n_boxes`."""
    named = [name for name in dims if _INNER_SIZE.fullmatch(str(name))]
    own = {*InputDims(graph).symbols.dims, *(t.id for t in graph.inputs)} if named else ()
    return {
        name: int(size)
        for name in named
        if name not in own and isinstance(size := dims[name], numbers.Integral) and int(size) >= 0
    }


def _decoding_step(sizes: TensorSizes) -> tuple[dict[str, str], list[str]]:
    """A merged decoder is told to use its cache whenever the cache holds anything."""
    graph = sizes.analysis.graph
    decoder = decoder_of(graph)
    if decoder is None or decoder.cache_flag is None:
        return {}, []
    cache = decoder.growing[0]
    try:
        past = sizes.shape(cache.past)[cache.axis]
    except UnknownSizeError:
        return {}, []
    uses = final_uses(graph, decoder.cache_flag, lambda node, _: node in CONVERSION_OPS)
    taken = "else_branch" if past == 0 else "then_branch"
    step = (
        f"the first step, with {decoder.cache_flag} false, since the cache is empty"
        if past == 0
        else f"a step with {decoder.cache_flag} true. For the first step, make the cache's length 0"
    )
    return {node.id: taken for node, _ in uses if node.standard_op == "If"}, [f"This is {step}."]
