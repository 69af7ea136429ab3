"""One step of a decoder: do its mask and its lengths agree with its cache and its new tokens?

A fused attention op takes the mask's word for how much of the cache is filled, and raises nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import left_padding
from onnxscope.diagnosis.input_sizes import dim_name
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.graph.analysis import GROUP_QUERY_ATTENTION, Decoder, decoder_of
from onnxscope.inputs import check_feeds
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import ExecutionError
from onnxscope.verification import Outputs, compare_outputs, precision_of_run

_ABOUT_SIZES = ("bad_feed", "shape_mismatch", "index_out_of_bounds", "runtime_error")
_ROTARY_TABLE = 7


@dataclass(frozen=True, slots=True)
class DecodingStep:
    """`room` is the caches' length. Only a buffer has room for more than its `cached` tokens."""

    decoder: Decoder
    cached: int
    new: int
    room: int

    @property
    def total(self) -> int:
        return self.cached + self.new

    @property
    def sum_text(self) -> Phrase:
        return phrase(
            "{cached:,} cached + {new:,} new = {total:,} tokens",
            cached=public(self.cached),
            new=public(self.new),
            total=public(self.total),
        )

    @property
    def sources(self) -> tuple[Source, Source]:
        cache = self.decoder.growing[0]
        return (
            Source("input_dim", cache.past, axis=cache.axis, value=self.room),
            Source("input_dim", self.decoder.tokens, axis=1, value=self.new),
        )


def reconsider(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, with what a decoder's contract adds to them or says better."""
    decoder = decoder_of(context.graph)
    if decoder is None or context.run.overridden or check_feeds(context.graph, context.feeds):
        return list(findings)
    step = _step(context, decoder)
    names = {decoder.mask, decoder.tokens, decoder.total_length, *(c.past for c in decoder.growing)}
    failed = {failure.node.id for failure in context.run.failures if failure.node}
    errors = [f for f in findings if f.severity == "error" and f.kind in _ABOUT_SIZES]
    related = [f for f in errors if f.node_id in failed or any(s.name in names for s in f.sources)]
    faults = (_past_the_rotary_table, _mask_fault, _length_fault)
    found = next(filter(None, (fault(context, step) for fault in faults)), None)
    if found is None:
        return list(findings or left_padding.explain(context, decoder, _attention(context)))
    if related and related[0].kind in ("bad_feed", "shape_mismatch"):
        found = _in_place_of(related[0], found)
    return [found, *(finding for finding in findings if finding not in related)]


def _in_place_of(general: Finding, own: Finding) -> Finding:
    """The decoder's finding, where the general one was, and with its evidence."""
    is_feed = general.kind == "bad_feed"  # Then the broken declaration is the headline.
    return replace(
        general,
        message=general.message if is_feed else own.message,
        details=(*general.details, ("lengths", own.message)) if is_feed else general.details,
        cause=own.cause,
        sources=own.sources,
        path=(),
        fix=own.fix,
    )


def _step(context: Context, decoder: Decoder) -> DecodingStep:
    room, new = decoder.lengths(context.input_shapes)
    cached = room
    if decoder.cache_flag and not context.feeds[decoder.cache_flag].any():
        cached = 0
    elif decoder.has_buffer:  # A buffer is zero behind its last token.
        cache = decoder.growing[0]
        is_set = context.feeds[cache.past] != 0
        filled = np.flatnonzero(is_set.any(tuple({*range(is_set.ndim)} - {cache.axis})))
        cached = int(filled[-1]) + 1 if filled.size else 0
    return DecodingStep(decoder, cached, new, room)


def _attention(context: Context) -> Node | None:
    """Where a fault shows: the node that failed, or else the first fused attention op."""
    if failure := context.run.failure:
        return failure.node
    return next((node for node in context.graph.walk() if node in GROUP_QUERY_ATTENTION), None)


def _error(
    context: Context, message: Phrase, cause: Phrase, sources: Sequence[Source], fix: Fix
) -> Finding:
    node = _attention(context)
    return Finding(
        kind="shape_mismatch",
        severity="error",
        **(node.place() if node else {}),
        message=message,
        cause=cause,
        sources=tuple(sources),
        fix=fix,
    )


def _mask_fault(context: Context, step: DecodingStep) -> Finding | None:
    name = step.decoder.mask
    if name is None or not (mask := context.feeds[name]).any() or not np.isin(mask, (0, 1)).all():
        return None  # An additive mask, or one that marks padding, has no ones to count.
    if mask.shape[1] < step.total:
        return _tokens_fed_again(context, step, name) or _short_mask(context, step, name)
    counted = int(np.count_nonzero(mask, axis=1).max())
    # An unfused model may cut a long mask down to its sliding window, and then nothing fails.
    if counted > step.room + step.new and (step.decoder.has_buffer or context.run.failure):
        return _short_cache(context, step, name, counted)
    return None


def _mask_text(step: DecodingStep, name: str, length: int) -> Phrase:
    return phrase(
        "{mask} covers {length:,} of {sum}",
        mask=public(name),
        length=public(length),
        sum=step.sum_text,
    )


def _short_mask(context: Context, step: DecodingStep, name: str) -> Finding | None:
    rows, length = context.feeds[name].shape
    # A mask of the new tokens alone lacks its start. Any other was not extended after a step.
    side = "before" if length == step.new else "after"
    edit = Edit("extend_mask", name, {side: step.total - length})
    tried: list[Outputs] = []

    def keep(outputs: Outputs) -> bool:
        tried.append(outputs)
        return True

    if not (evidence := context.trials.attempt([edit], keep)):
        return None
    cause = phrase("a decoder's mask must cover the cached tokens as well as the new ones")
    if not (context.run.failure or isinstance(context.untouched, ExecutionError)):
        precision = precision_of_run(context.run)
        change = compare_outputs(context.untouched, tried[0], precision=precision)
        # A model that gives its mask the tokens' dim may mean it to cover only those.
        is_declared_so = dim_name(context, name, 1) == dim_name(context, step.decoder.tokens, 1)
        if change or (
            is_declared_so and dim_name(context, name, 1) and not step.decoder.has_buffer
        ):
            return None
        cause = phrase(
            "{rule}. Nothing fails, but the result is wrong: against a full mask, {change}",
            rule=cause,
            change=change.text(change.mismatched[0]),
        )
    text = phrase(
        "extend {mask} to {shape}, with ones for the {which} tokens",
        mask=public(name),
        shape=public([rows, step.total]),
        which=phrase("cached") if side == "before" else phrase("new"),
    )
    fix = evidence.fix(
        text,
        proof=phrase("the model runs, and the mask covers each cached and new token"),
        loses=phrase("any padding among the cached tokens is attended to: keep the prompt's zeros")
        if side == "before" and rows > 1
        else None,
    )
    sources = Source("input_dim", name, axis=1, value=length), *step.sources
    return _error(context, _mask_text(step, name, length), cause, sources, fix)


def _tokens_fed_again(context: Context, step: DecodingStep, name: str) -> Finding | None:
    """The mask is right and the tokens are not, if the first of them reproduce the cache."""
    decoder, cache = step.decoder, step.decoder.growing[0]
    if not 0 < step.room == step.cached < step.new == context.feeds[name].shape[1]:
        return None
    edits = [Edit("resize", c.past, {"axis": c.axis, "size": 0}) for c in decoder.growing]

    def reproduces(outputs: Outputs) -> bool:
        start = outputs[cache.present or ""].take(range(step.cached), cache.axis)
        fed = {cache.past: context.feeds[cache.past]}
        return bool(compare_outputs({cache.past: start}, fed, precision=precision))

    precision = precision_of_run(context.run)
    if not context.trials.attempt(edits, reproduces):
        return None
    facts = {"tokens": public(decoder.tokens), "cached": public(step.cached)}
    return _error(
        context,
        _mask_text(step, name, step.new),
        phrase(
            "the first {cached:,} of {tokens} are in the cache already: run alone, they reproduce it",
            **facts,
        ),
        (*step.sources[::-1], Source("input_dim", name, axis=1, value=step.new)),
        Fix(phrase("feed only the new tokens, {tokens}[:, {cached}:], and keep the mask", **facts)),
    )


def _short_cache(context: Context, step: DecodingStep, name: str, counted: int) -> Finding | None:
    total = step.room + step.new
    crop = Edit("resize", name, {"axis": 1, "size": total})
    if context.run.failure and not context.trials.attempt([crop]):
        return None
    message = phrase(
        "{mask} covers {counted:,} tokens, but there are only {sum}",
        mask=public(name),
        counted=public(counted),
        sum=replace(step, cached=step.room).sum_text,
    )
    text = phrase(
        "feed the last step's {present} as {past}, or start a new sequence with a mask of {total:,}",
        present=public(step.decoder.growing[0].present),
        past=public(step.decoder.growing[0].past),
        total=public(total),
    )
    cause = phrase("the cache was not carried over from the last step, or the mask is left from it")
    mask = Source("input_dim", name, axis=1, value=context.feeds[name].shape[1])
    return _error(context, message, cause, (mask, *step.sources), Fix(text))


def _length_fault(context: Context, step: DecodingStep) -> Finding | None:
    """For a fused op that is fed its lengths directly."""
    decoder = step.decoder
    offsets = {decoder.last_positions: 1, decoder.total_length: 0}
    meant = {name: step.total - offset for name, offset in offsets.items() if name}
    fed = {name: context.feeds[name].max(initial=0) for name in meant}
    # Too large a length may be meant for a buffer, so it is a fault only if the op refuses it.
    is_refused = _attention(context) in GROUP_QUERY_ATTENTION and context.run.failure
    wrong = {
        n: size for n, size in meant.items() if fed[n] < size or (is_refused and fed[n] > size)
    }
    edits = [
        Edit("set_elements", n, {"indices": list(np.ndindex(context.feeds[n].shape)), "value": v})
        for n, v in wrong.items()
    ]
    if not wrong or not (evidence := context.trials.attempt(edits)):
        return None
    name, size = next(iter(wrong.items()))
    facts = {"input": public(name), "size": public(size), "sum": step.sum_text}
    message = phrase("{input} is too small for {sum}", **facts)
    cause = phrase(
        "the op takes these lengths on trust, so it overwrites and ignores cached tokens"
    )
    if fed[name] > size:
        message = phrase("{input} is too large for {sum}", **facts)
        cause = (
            phrase("{input} is the position of a row's last token: its length minus 1", **facts)
            if offsets[name]
            else phrase("{input} counts the cached and the new tokens", **facts)
        )
    return _error(
        context,
        message,
        cause,
        (*(Source("input", n) for n in wrong), *step.sources),
        evidence.fix(phrase("feed {size} as {input}", **facts)),
    )


def _past_the_rotary_table(context: Context, step: DecodingStep) -> Finding | None:
    """Cropping the mask or the cache would run, but no input can give the table more rows."""
    node = context.run.failure.node if context.run.failure else None
    if node is None or node not in GROUP_QUERY_ATTENTION or not node.input(_ROTARY_TABLE):
        return None
    table, mask = node.input(_ROTARY_TABLE), step.decoder.mask
    rows = context.run.type(table).shape[0]  # type: ignore[index]
    if not isinstance(rows, int) or step.total <= rows:
        return None
    facts = {"table": public(table), "rows": public(rows), "sum": step.sum_text}
    grown = Source("input_dim", mask, axis=1, value=context.feeds[mask].shape[1]) if mask else None
    lengths = (grown, step.sources[0]) if step.cached else (step.sources[1], grown)
    stored = Source("constant", table, note=phrase("it has {rows:,} rows", **facts))
    return _error(
        context,
        phrase("{sum} are past the {rows:,} positions of the rotary table {table}", **facts),
        phrase("the model's context is at most {rows:,} tokens long", **facts),
        (*filter(None, lengths), stored),
        Fix(
            phrase(
                "stop at {rows:,} tokens, start again from a shorter prompt, "
                "or export with a longer rotary table",
                **facts,
            )
        ),
    )
