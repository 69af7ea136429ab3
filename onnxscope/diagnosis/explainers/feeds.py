"""bad_feed: every way in which the inputs break the model's declarations, at once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.feed_layouts import (
    Dims,
    Reading,
    exchanges_height_and_width,
    fits,
    is_stereo,
    readings,
)
from onnxscope.diagnosis.explainers.feed_names import fits_input, renames_for, renaming_doubt
from onnxscope.diagnosis.explainers.shared_dims import are_always_read, sizes_meet
from onnxscope.display import join_words, shape_text
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Graph, ValueType, is_float
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, final_uses, role_of
from onnxscope.inputs import FeedProblem, check_feeds, shapes_of
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.transforms import Feeds, apply_edits
from onnxscope.verification import RUNS, Evidence

_NOT_NAMES = {"?", "*", "-1", "None", "none", "unk", "unknown", "dynamic"}
_MOST_READINGS = 4
_RAW_DTYPES = (np.uint8, np.int16, np.uint16)
_ONE_READING = f"{RUNS}, and the declared inputs leave no other reading"


@dataclass(frozen=True, slots=True)
class Slip:
    message: str
    sources: tuple[Source, ...]
    fix: Fix
    cause: str | None = None
    habit: object = None  # Slips with the same one are one fault.
    others: tuple[Reading, ...] = ()  # Less likely readings of a shape, to try if this one fails.
    is_settled: bool = True  # Whether the declarations pick its fix, even if the others run too.


def explain(context: Context) -> list[Finding]:
    graph, feeds = context.graph, context.feeds
    renames = renames_for(graph, feeds)
    doubt = renaming_doubt(graph, feeds, renames)
    slips = [
        Slip(
            phrase(
                "{fed} is no input of this model, and {input} is not fed",
                fed=public(wrong),
                input=public(right),
            ),
            (Source("input", wrong), Source("input", right)),
            Fix(
                phrase("rename it to {input}", input=public(right)),
                edits=(Edit("rename_input", wrong, {"name": right}),),
                loses=doubt,
            ),
        )
        for wrong, right in renames.items()
    ]
    renamed = {renames.get(name, name): value for name, value in feeds.items()}
    problems = check_feeds(graph, renamed)
    slips += [_slip(graph, renamed, problem) for problem in problems]
    misshapen = {problem.name for problem in problems if problem.kind in ("rank", "size")}
    shared = _shared_dims(graph, {n: v for n, v in renamed.items() if n not in misshapen})
    slips += [slip for slip in shared if sizes_meet(context, slip.sources)]
    slips, evidence = _tried(context, slips)
    swapped = _if_swapped(graph, renamed, problems)
    habits: dict[object, list[Slip]] = {}
    for slip in slips:
        habits.setdefault(slip.habit or slip.message, []).append(slip)
    slips = list(map(_merged, habits.values()))
    outcome = RUNS if len(slips) == 1 else f"with all of these, {RUNS}"
    proof = _ONE_READING if len(slips) == 1 else f"with all of these, {_ONE_READING}"
    return [
        Finding(
            kind="bad_feed",
            severity="error",
            message=slip.message,
            cause=slip.cause,
            sources=slip.sources,
            fix=replace(evidence, edits=slip.fix.edits, feeds=_before(feeds, renamed, slip)).fix(
                slip.fix.text, outcome, proof=proof, loses=swapped or slip.fix.loses
            )
            if evidence
            else replace(slip.fix, loses=None),
        )
        for slip in slips
    ]


def _before(feeds: Feeds, renamed: Feeds, slip: Slip) -> Feeds:
    """The feeds that a slip's edits start from: all but a renaming use the model's names."""
    return feeds if slip.fix.edits[0].action == "rename_input" else renamed


def _tried(context: Context, slips: list[Slip]) -> tuple[list[Slip], Evidence | None]:
    """The slips with the first reading of their shapes that runs, and that trial."""
    if not slips or not all(slip.fix.edits for slip in slips):
        return slips, None
    rounds = range(min(1 + max(len(slip.others) for slip in slips), _MOST_READINGS))
    choices = ([_read_as(slip, number) for slip in slips] for number in rounds)
    working = ((choice, evidence) for choice in choices if (evidence := _attempt(context, choice)))
    chosen, evidence = next(working, (slips, None))
    if evidence and not all(slip.is_settled for slip in chosen):
        rivals, _ = next(working, (chosen, None))
        chosen = list(map(_in_doubt, chosen, rivals))
    return chosen, evidence


def _read_as(slip: Slip, number: int) -> Slip:
    if not (number and slip.others):
        return slip
    reading = slip.others[min(number, len(slip.others)) - 1]
    return replace(slip, cause=reading.cause, fix=reading.fix, is_settled=reading.is_settled)


def _in_doubt(slip: Slip, rival: Slip) -> Slip:
    if slip.is_settled or rival.fix == slip.fix:
        return slip
    doubt = phrase("the model also runs if you {rival}", rival=rival.fix.text)
    return replace(slip, fix=replace(slip.fix, loses=doubt))


def _merged(slips: list[Slip]) -> Slip:
    first, *rest = slips
    if not rest:
        return first
    others = join_words(dict.fromkeys(slip.sources[0].name for slip in rest))
    edits = tuple(edit for slip in slips for edit in slip.fix.edits)
    doubt = next((slip.fix.loses for slip in slips if slip.fix.loses), None)
    return Slip(
        f"{first.message}; likewise {others}",
        tuple(slip.sources[0] for slip in slips),
        Fix(f"{first.fix.text}, and likewise the others", edits=edits, loses=doubt),
        first.cause,
    )


def _attempt(context: Context, slips: Sequence[Slip]) -> Evidence | None:
    edits = [edit for slip in slips for edit in slip.fix.edits]
    graph, feeds = apply_edits(context.graph, context.feeds, edits)
    disagree = any(are_always_read(graph, slip.sources) for slip in _shared_dims(graph, feeds))
    return None if disagree else context.as_user.attempt(edits)


def _if_swapped(graph: Graph, feeds: Feeds, problems: Sequence[FeedProblem]) -> Phrase | None:
    """Two arrays that each fit the other's input were more likely mixed up than both misshapen."""
    names = list(dict.fromkeys(problem.name for problem in problems if problem.name in feeds))
    if len(names) != 2 or not all(name in graph.declarations for name in names):
        return None
    one, other = names
    if not (fits_input(graph, one, feeds[other]) and fits_input(graph, other, feeds[one])):
        return None
    return phrase(
        "{one} and {other} each fit the other's input as they are, so they may be swapped",
        one=public(one),
        other=public(other),
    )


def _slip(graph: Graph, feeds: Feeds, problem: FeedProblem) -> Slip:
    name, value = problem.name, feeds.get(problem.name)
    declared = graph.declarations.get(name) or ValueType()
    sources: tuple[Source, ...] = (Source("input", name),)
    cause: str | None = None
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
        text = phrase("feed it as {dtype}", dtype=public(declared.dtype))
        doubt = _unscaled(value, declared) or _added_mask(graph, name, value)
        fix = Fix(text, edits=edits, loses=doubt)
    else:
        if problem.axis is not None:
            size = value.shape[problem.axis]
            sources = (Source("input_dim", name, axis=problem.axis, value=size),)
        dims = declared.shape or ()
        if found := readings(name, value.shape, dims, _named_sizes(graph, feeds, name)):
            first, *others = found
            habit = (problem.kind, first.cause, None)
            return Slip(
                problem.message,
                sources,
                first.fix,
                first.cause,
                habit,
                (*others,),
                first.is_settled,
            )
        cause, fix = _resizing(name, value.shape, dims, problem.axis)
    fed_as = (str(getattr(value, "dtype", "")), declared.dtype) if problem.kind == "dtype" else None
    return Slip(problem.message, sources, fix, cause, (problem.kind, cause, fed_as))


def _unscaled(value: np.ndarray, declared: ValueType) -> Phrase | None:
    """A cast keeps the numbers of pixels or of 16-bit audio, but seldom their meaning."""
    if not (value.dtype.kind in "iu" and value.size and value.max() > 1):
        return None
    is_image = value.ndim > 2 and value.min() >= 0 and value.max() <= np.iinfo(np.uint8).max
    if not (is_float(declared.dtype) and (is_image or value.dtype in _RAW_DTYPES)):
        return None
    return phrase(
        "its values stay unscaled, up to {largest}; most models want them scaled as in training",
        largest=value.max(),
    )


def _added_mask(graph: Graph, name: str, value: np.ndarray) -> Phrase | None:
    """PyTorch's attention takes a mask of bools or one to add, and an export takes only one kind."""
    is_mask = value.dtype == bool or (role_of(name) == "mask" and np.isin(value, (0, 1)).all())
    if not is_mask or is_float(value.dtype.name):
        return None
    uses = final_uses(graph, name, lambda node, at: not at and node in MOVE_OPS | CAST_OPS)
    if not any(node.standard_op == "Add" for node, _ in uses):
        return None
    return phrase("the model adds it, so it may want 0 to keep a position and -inf to hide one")


def _named_sizes(graph: Graph, feeds: Feeds, left_out: str) -> dict[str, int]:
    """The sizes that the other inputs give to the named dims."""
    return {
        dim: size
        for name, shape in shapes_of(feeds).items()
        if name != left_out and (declared := graph.declarations.get(name)) and declared.shape
        if len(declared.shape) == len(shape)
        for dim, size in zip(declared.shape, shape, strict=True)
        if isinstance(dim, str) and dim not in _NOT_NAMES
    }


def _resizing(
    name: str, shape: tuple[int, ...], dims: Dims, axis: int | None
) -> tuple[Phrase | None, Fix]:
    """For an array that no reading fits."""
    feed_it = phrase("feed it with shape {shape}", shape=public(shape_text(dims)))
    if axis is None and shape[1:2] == (1,) and dims[:1] == (1,) and fits(shape[1:], dims):
        cause = phrase(
            "it stacks {count:,} samples that each have a batch axis, and the batch is fixed at 1",
            count=public(shape[0]),
        )
        text = "run them one at a time; or export with a dynamic batch, and concatenate them"
        return cause, Fix(text)
    if is_stereo(shape, dims):
        cause = phrase("it looks like a stereo recording, and the model takes one channel")
        return cause, Fix(phrase("average the two channels, and {feed_it}", feed_it=feed_it))
    if axis is None:
        return None, Fix(feed_it)
    if exchanges_height_and_width(shape, dims):
        text = phrase("{feed_it}: OpenCV and Pillow resize to (width, height)", feed_it=feed_it)
        return phrase("its height and width are exchanged"), Fix(text)
    cause = phrase("axis {axis} is fixed at {size}", axis=public(axis), size=public(dims[axis]))
    text = phrase(
        "{feed_it}; or, unless a weight has that size, export with that axis dynamic",
        feed_it=feed_it,
    )
    wrong = [(at, dim) for at, dim in enumerate(dims) if isinstance(dim, int) and dim != shape[at]]
    if any(at and dim == 1 for at, dim in wrong):
        return cause, Fix(text)  # One token of a sentence, or one color of three, is no remedy.
    edits = tuple(Edit("resize", name, {"axis": at, "size": dim}) for at, dim in wrong)
    return cause, Fix(text, edits=edits)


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
