"""bad_feed: every way in which the inputs break the model's declarations, at once."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.display import join_words, shape_text
from onnxscope.errors import near_matches
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Graph, ValueType
from onnxscope.inputs import FeedProblem, check_feeds
from onnxscope.transforms import Feeds, apply_edits
from onnxscope.verification import RUNS, Evidence

_NOT_NAMES = {"?", "*", "-1", "None", "none", "unk", "unknown", "dynamic"}
_MOST_PERMUTED_AXES = 5


@dataclass(frozen=True, slots=True)
class Slip:
    message: str
    sources: tuple[Source, ...]
    fix: Fix
    cause: str | None = None
    habit: object = None  # Slips with the same one are one fault.


def explain(context: Context) -> list[Finding]:
    graph, feeds = context.graph, context.feeds
    renames = _renames(graph, feeds)
    slips = [
        Slip(
            f"{wrong} is no input of this model, and {right} is not fed",
            (Source("input", wrong), Source("input", right)),
            Fix(f"rename it to {right}", edits=(Edit("rename_input", wrong, {"name": right}),)),
        )
        for wrong, right in renames.items()
    ]
    renamed = {renames.get(name, name): value for name, value in feeds.items()}
    problems = check_feeds(graph, renamed)
    slips += [_slip(graph, renamed, problem) for problem in problems]
    misshapen = {problem.name for problem in problems if problem.kind in ("rank", "size")}
    slips += _shared_dims(graph, {n: v for n, v in renamed.items() if n not in misshapen})
    edits = [edit for slip in slips for edit in slip.fix.edits]
    evidence = _attempt(context, edits) if slips and all(s.fix.edits for s in slips) else None
    habits: dict[object, list[Slip]] = {}
    for slip in slips:
        habits.setdefault(slip.habit or slip.message, []).append(slip)
    slips = list(map(_merged, habits.values()))
    outcome = RUNS if len(slips) == 1 else f"with all of these, {RUNS}"
    return [
        Finding(
            kind="bad_feed",
            severity="error",
            message=slip.message,
            cause=slip.cause,
            sources=slip.sources,
            fix=replace(evidence, edits=slip.fix.edits).fix(slip.fix.text, outcome)
            if evidence
            else slip.fix,
        )
        for slip in slips
    ]


def _merged(slips: list[Slip]) -> Slip:
    first, *rest = slips
    if not rest:
        return first
    others = join_words(dict.fromkeys(slip.sources[0].name for slip in rest))
    edits = tuple(edit for slip in slips for edit in slip.fix.edits)
    return Slip(
        f"{first.message}; likewise {others}",
        tuple(slip.sources[0] for slip in slips),
        Fix(f"{first.fix.text}, and likewise the others", edits=edits),
        first.cause,
    )


def _attempt(context: Context, edits: list[Edit]) -> Evidence | None:
    graph, feeds = apply_edits(context.graph, context.feeds, edits)
    return None if any(_shared_dims(graph, feeds)) else context.as_user.attempt(edits)


def _renames(graph: Graph, feeds: Feeds) -> dict[str, str]:
    problems = check_feeds(graph, feeds)
    missing = [problem.name for problem in problems if problem.kind == "missing"]
    unknown = [problem.name for problem in problems if problem.kind == "unknown"]
    renames = {}
    for name in unknown:
        if near := near_matches(name, missing, most=1):
            renames[name] = near[0]
            missing.remove(near[0])
    if len(left := [name for name in unknown if name not in renames]) == len(missing) == 1:
        fits = all(p.name != missing[0] for p in check_feeds(graph, {missing[0]: feeds[left[0]]}))
        renames |= {left[0]: missing[0]} if fits else {}
    return renames


def _slip(graph: Graph, feeds: Feeds, problem: FeedProblem) -> Slip:
    name, value = problem.name, feeds.get(problem.name)
    declared = graph.declarations.get(name) or ValueType()
    sources: tuple[Source, ...] = (Source("input", name),)
    cause = None
    if problem.kind == "missing":
        fix = Fix(f"feed {name}, as {declared}")
    elif problem.kind == "unknown":
        cause = f"its inputs are {join_words(tensor.name for tensor in graph.inputs)}"
        fix = Fix("leave it out", edits=(Edit("drop_input", name),))
    elif not isinstance(value, np.ndarray) or declared.kind != "tensor":
        fix = Fix(f"feed it as {declared}")
    elif problem.kind == "dtype":
        castable = not value.dtype.hasobject and declared.dtype != "string"
        edits = (Edit("cast", name, {"dtype": declared.dtype}),) if castable else ()
        fix = Fix(f"feed it as {declared.dtype}", edits=edits)
    else:
        if problem.axis is not None:
            sources = (
                Source("input_dim", name, axis=problem.axis, value=value.shape[problem.axis]),
                *sources,
            )
        cause, fix = _reshaping(name, value.shape, declared, problem.axis)
    fed_as = (str(getattr(value, "dtype", "")), declared.dtype) if problem.kind == "dtype" else None
    return Slip(problem.message, sources, fix, cause, (problem.kind, cause, fed_as))


def _reshaping(
    name: str, shape: tuple[int, ...], declared: ValueType, axis: int | None
) -> tuple[str | None, Fix]:
    dims = declared.shape or ()

    def fits(sizes: tuple[int, ...]) -> bool:
        return len(sizes) == len(dims) and all(
            d == s or not isinstance(d, int) for s, d in zip(sizes, dims, strict=True)
        )

    def reshaped(sizes: tuple[int, ...]) -> Fix:
        return Fix(
            f"reshape it to {shape_text(sizes)}", edits=(Edit("reshape", name, {"shape": sizes}),)
        )

    if len(shape) + 1 == len(dims):
        for at in range(len(dims)):
            if fits(sizes := (*shape[:at], 1, *shape[at:])):
                return f"axis {at} is missing" + (
                    ", most likely the batch" if at == 0 else ""
                ), reshaped(sizes)
    for at in range(len(shape)):
        if shape[at] == 1 and fits(sizes := (*shape[:at], *shape[at + 1 :])):
            return f"axis {at} is one too many", reshaped(sizes)
    if axis is not None and len(shape) <= _MOST_PERMUTED_AXES:
        rank = len(shape)
        channels = [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)] if rank > 2 else []
        for order in (*channels, *itertools.permutations(range(rank))):
            if fits(sizes := tuple(shape[i] for i in order)) and (
                order in channels or order[0] == 0 or rank == 2
            ):
                layout = (
                    "channels-last"
                    if order in channels[:1]
                    else "channels-first"
                    if order in channels
                    else "transposed"
                )
                edit = Edit("transpose", name, {"order": order})
                return f"it looks {layout}", Fix(
                    f"transpose it by {order}, to {shape_text(sizes)}", edits=(edit,)
                )
    fixed = tuple(dim for dim in dims if isinstance(dim, int))
    if axis is None and fixed == dims and math.prod(fixed) == math.prod(shape):
        return None, reshaped(fixed)
    if axis is None:
        return None, Fix(f"feed it with shape {shape_text(dims)}")
    wrong = [(at, dim) for at, dim in enumerate(dims) if isinstance(dim, int) and dim != shape[at]]
    edits = tuple(Edit("resize", name, {"axis": at, "size": dim}) for at, dim in wrong)
    fix = Fix(
        f"feed it with shape {shape_text(dims)}, or export with that axis dynamic", edits=edits
    )
    return f"axis {axis} is fixed at {dims[axis]}", fix


def _shared_dims(graph: Graph, feeds: Feeds) -> Iterator[Slip]:
    uses: dict[str, list[Source]] = {}
    for tensor in graph.inputs:
        value, declared = feeds.get(tensor.name), tensor.declared
        if isinstance(value, np.ndarray) and declared and len(declared.shape or ()) == value.ndim:
            for axis, dim in enumerate(declared.shape or ()):
                if isinstance(dim, str) and dim not in _NOT_NAMES:
                    uses.setdefault(dim, []).append(
                        Source("input_dim", tensor.name, axis=axis, value=value.shape[axis])
                    )
    sizes = {
        dim: Counter(s.value for s in sources).most_common(1)[0][0] for dim, sources in uses.items()
    }
    for dim, sources in uses.items():
        total = _sum_of(dim, sizes)
        size = sizes[dim] if total is None else total
        if odd := [source for source in sources if source.value != size]:
            usual = [source for source in sources if source.value == size]
            other = f"{usual[0].name} has {size}" if usual else f"the other inputs make it {size}"
            edits = tuple(Edit("resize", s.name, {"axis": s.axis, "size": size}) for s in odd)
            yield Slip(
                f"the inputs disagree on {dim}: {odd[0].name} has {odd[0].value}, but {other}",
                (*odd[:2], *usual),
                Fix(
                    f"give {join_words(dict.fromkeys(s.name for s in odd))} size {size} on that axis",
                    edits=edits,
                ),
                "the model declares them with one name, so they must be equal",
                odd[0].name,
            )


def _sum_of(dim: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a dim that is named like `past + sequence`."""
    terms = [term.strip() for term in dim.split("+")]
    if len(terms) < 2 or not all(term in sizes or term.isdecimal() for term in terms):
        return None
    return sum(sizes[term] if term in sizes else int(term[:18]) for term in terms)
