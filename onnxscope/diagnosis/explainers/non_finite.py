"""non_finite: the first unintended NaN or Inf behind an output, and why it was made."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.float16_overflow import in_float32
from onnxscope.diagnosis.explainers.non_finite_causes import Birth, birth_at
from onnxscope.display import count, element_text, join_words
from onnxscope.findings import Edit, Finding, Fix, Severity, Source
from onnxscope.graph import Address, Node, has_non_finite, is_float
from onnxscope.graph.analysis import (
    CAST_OPS,
    CONV_OPS,
    MATMUL_OPS,
    MOVE_OPS,
    RANKING_OPS,
    REDUCE_OPS,
    SOFTMAX_OPS,
    op_set,
)
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Element, Step, Trace, Tracer, TrailEnds
from onnxscope.verification import Outputs

_FINITE = "no output has NaN or Inf"


def explain(context: Context) -> Iterator[Finding]:
    """One finding: once the first is fixed, the others most often go with it."""
    outputs = [Address(id) for id, value in context.run.outputs.items() if has_non_finite(value)]
    for address in outputs:
        maker = context.graph.producer(address.id)
        scores = Address(maker.inputs[0]) if maker and maker in op_set(ml="ZipMap") else address
        for start in _samples(context, scores):
            if finding := _follow(context, start, "error", f"it reaches {_outputs_text(outputs)}"):
                yield finding
                return
    # Ranking turns a NaN into an ordinary number, so no output shows it.
    for node in context.graph.walk():
        if node in RANKING_OPS and not context.mattering.isdisjoint(node.outputs):
            for step in context.executions(node):
                if is_float(step.data.array.dtype) and (bad := np.isnan(step.data.array)).any():
                    effect = (
                        f"{node.label} hides it from the outputs, and gives an arbitrary result"
                    )
                    yield from filter(
                        None, [_follow(context, step.data.at_flat(bad.argmax()), "warning", effect)]
                    )
                    return


def only_when_captured(context: Context, output: str) -> Node | None:
    """Where a float16 value overflows on the way to an output that a plain run keeps finite."""
    if not has_non_finite(context.run.shifted[output].read()):
        return None
    maker = context.graph.producer(output)
    operands = [Address(id) for id in (maker.inputs if maker else ()) if id and id in context.run]
    for address in (address for address in operands if has_non_finite(context.run[address])):
        for start in _samples(context, address):
            first = _chain(context, start)[-1]
            if not _is_mask_value(context, first):
                return context.graph.producer(first.address.id)
    return None


def _outputs_text(outputs: Sequence[Address]) -> str:
    return f"the output{'s' if outputs[1:] else ''} {join_words(outputs)}"


def _samples(context: Context, address: Address) -> Iterator[Element]:
    """The first and the last of each sort, NaN first."""
    value = context.tracer.values.array(address)
    parts = (
        [((at,), item) for at, item in enumerate(value)]
        if isinstance(value, list)
        else [((), value)]
    )
    arrays = [(at, item) for at, item in parts if isinstance(item, np.ndarray)]
    for test in (np.isnan, np.isposinf, np.isneginf):
        found = [
            (*at, *map(int, np.unravel_index(hits[end], array.shape)))
            for at, array in arrays
            if (
                hits := np.flatnonzero(
                    test(array.astype(np.float32) if array.itemsize < 4 else array)
                )
            ).size
            for end in (0, -1)
        ]
        yield from (Element(address, index) for index in dict.fromkeys(found[:1] + found[-1:]))


def _follow(context: Context, start: Element, severity: Severity, effect: str) -> Finding | None:
    tracer = Tracer(context.run, to_inputs=True)
    chain = _chain(context, start)
    first = context.graph.tensor(chain[-1].address.id)
    if first.producer is None and first.stored is None:
        return _given(context, chain, severity, effect)
    is_intended = _is_mask_value(context, chain[-1]) and not _is_a_factor(context, chain)
    if is_intended or _masked_softmax(context, chain):
        # The Inf is meant. The fault is where it first turns into NaN, if it does.
        chain = [element for element in chain if math.isnan(tracer.values.of(element))]
        if not chain:
            return None
    elif first.stored is not None:
        return _given(context, chain, severity, effect)
    step = _step(context, chain[-1])
    birth = birth_at(tracer, step, chain[-1])
    trace = tracer.trace(birth.lead) if birth.lead else None
    own = step.node.as_source()
    sources: tuple[Source, ...] = (own,)
    if trace and trace.source.kind != "node":
        sources = (_with_its_row(context, trace.source), own)
    value = tracer.values.of(chain[-1])
    made = int((~np.isfinite(step.result.array)).sum())
    finding = Finding(
        kind="non_finite",
        severity=severity,
        **step.node.place(step.iterations),
        message=phrase("{what} makes {result}", what=birth.what, result=public(_word(value))),
        cause=birth.cause,
        details=(
            (
                "element",
                f"{element_text(chain[-1].address.id, chain[-1].index)} "
                f"  ({made:,} of {step.result.array.size:,} are not finite)",
            ),
            ("effect", effect),
        ),
        sources=sources,
        path=trace.path if trace else (),
        fix=_fix(context, birth, trace, severity),
    )
    return _after_nothing_was_found(context, step, finding)


def _after_nothing_was_found(context: Context, step: Step, finding: Finding) -> Finding:
    """onnxruntime does not refuse to reduce an empty tensor: its maximum is -Inf."""
    if step.node not in REDUCE_OPS or 0 not in step.data.shape:
        return finding
    # It is slow to import, and a healthy model never comes this far.
    from onnxscope.diagnosis.explainers.empty_tensors import empty_operand

    shapes = {step.node.inputs[0]: step.data.shape}
    if (blame := empty_operand(context, step.node, step.iterations, shapes)) is None:
        return finding
    sources = tuple(blame.sources)
    return replace(finding, cause=blame.cause, sources=sources, path=blame.path, fix=blame.fix)


def _with_its_row(context: Context, source: Source) -> Source:
    if source.kind == "input" and source.index and source.name in context.input_shapes:
        row = context.feeds[source.name][source.index[:-1]]
        if row.size > 1 and (row == source.value).all():
            return replace(
                source, note=f"as is all of {element_text(source.name, source.index[:-1])}"
            )
    return source


def _chain(context: Context, start: Element) -> list[Element]:
    """From a non-finite element back to the first that led to it."""
    tracer, chain = context.tracer, [start]
    while True:
        element = chain[-1]
        try:
            leads = [lead for lead in tracer.leads(element) if isinstance(lead, Element)]
        except TrailEnds:
            leads = []
        values = {lead: tracer.values.of(lead) for lead in leads}
        broken = [
            lead for lead, v in values.items() if isinstance(v, float) and not math.isfinite(v)
        ]
        broken.sort(key=lambda lead: (not math.isnan(values[lead]), _is_mask_value(context, lead)))
        if not broken and not (
            broken := _any_broken_operand(context, element, had_rule=bool(leads))
        ):
            return chain
        chain.append(broken[0])


def _any_broken_operand(context: Context, element: Element, *, had_rule: bool) -> list[Element]:
    """For an op without a rule, any NaN or Inf among its operands is the likely way in."""
    tensor = context.graph.tensor(element.address.id)
    if had_rule or tensor.producer is None or tensor.stored is not None:
        return []
    operands = [
        o
        for o in _step(context, element).inputs
        if o.address in context.run and has_non_finite(o.array)
    ]
    samples = [sample for operand in operands for sample in _samples(context, operand.address)]
    return sorted(samples, key=lambda sample: not math.isnan(context.tracer.values.of(sample)))


def _step(context: Context, element: Element) -> Step:
    node = context.graph.producer(element.address.id)
    assert node is not None
    return Step(
        node,
        element.address.iterations,
        node.outputs.index(element.address.id),
        context.tracer.values,
    )


def _is_mask_value(context: Context, element: Element) -> bool:
    """An infinity that the model's author wrote down: alone, or among zeros and ones."""
    tensor = context.graph.tensor(element.address.id)
    if math.isnan(context.tracer.values.of(element)):
        return False
    if tensor.stored is None:
        return tensor.producer is not None and tensor.producer.standard_op == "ConstantOfShape"
    array = context.tracer.values.array(element.address)
    return bool((np.isinf(array) | (array == 0) | (array == 1)).all())


def _is_a_factor(context: Context, chain: Sequence[Element]) -> bool:
    """A mask's infinity is selected or added. One that scales is a weight that overflowed."""
    makers = (context.graph.producer(element.address.id) for element in reversed(chain[:-1]))
    first_use = next((n for n in makers if n and n not in MOVE_OPS | CAST_OPS), None)
    is_positive = context.tracer.values.of(chain[-1]) > 0
    return first_use in MATMUL_OPS | CONV_OPS or (first_use in op_set("Mul") and is_positive)


def _masked_softmax(context: Context, chain: Sequence[Element]) -> bool:
    """Whether a softmax made the first NaN from -inf, however that -inf was made."""
    values = [context.tracer.values.of(element) for element in chain]
    first_nan = sum(map(math.isnan, values)) - 1
    node = context.graph.producer(chain[first_nan].address.id)
    return bool(
        node in SOFTMAX_OPS
        and first_nan >= 0
        and values[first_nan + 1 : first_nan + 2] == [-math.inf]
    )


def _given(
    context: Context, chain: Sequence[Element], severity: Severity, effect: str
) -> Finding | None:
    """The value was fed or stored."""
    tracer = context.tracer
    source = tracer.trace(chain[-1]).source
    is_fed = source.kind == "input"
    if is_fed and source.value == -math.inf and _masked_softmax(context, chain):
        chain = [element for element in chain if math.isnan(tracer.values.of(element))] + [
            chain[-1]
        ]
    elif is_fed and all(tracer.values.of(element) == -math.inf for element in chain):
        return None  # An additive mask, passed through.
    reader = context.graph.producer(chain[-2].address.id) if len(chain) > 1 else None
    value = tracer.values.array(chain[-1].address)
    bad = sum(
        int((~np.isfinite(part)).sum()) for part in (value if isinstance(value, list) else [value])
    )
    edits = (
        (Edit("replace_non_finite", source.name, {"value": 0}),)
        if source.name in context.input_shapes
        else ()
    )
    fix = Fix(
        f"remove them from {source.name}"
        if is_fed
        else "export from a checkpoint whose weights are finite",
        edits=edits,
    )
    return Finding(
        kind="non_finite",
        severity=severity,
        **(reader.place(chain[-2].address.iterations) if reader else {}),
        message=phrase(
            "{holder} already holds {result}",
            holder=public(source.name),
            result=public(_word(source.value)),
        ),
        cause=f"it has {count(bad, 'element')} that {'is' if bad == 1 else 'are'} not finite",
        details=(("effect", effect),),
        sources=(source,),
        path=(chain[-1].address.id,),
        fix=context.trials.verify(fix, _all_finite, f"with 0 in their place, {_FINITE}")
        if severity == "error"
        else fix,
    )


def _fix(context: Context, birth: Birth, trace: Trace | None, severity: Severity) -> Fix:
    is_float16 = birth.overflowed == "float16"
    if is_float16 and severity == "error" and (repair := in_float32(context)):
        return repair
    if not birth.has_a_wrong_element:
        return Fix(birth.advice)
    if trace and trace.source.kind == "constant" and trace.source.index:
        return Fix(
            f"correct the stored {element_text(trace.source.name, trace.source.index)}, and export again"
        )
    if (
        trace is None
        or trace.source.kind != "input"
        or trace.source.name not in context.input_shapes
        or severity != "error"
    ):
        return Fix(birth.advice)
    source: Source = trace.source
    array = context.feeds[source.name]
    others = array[array != source.value]
    typical = (
        [np.sort(others)[others.size // 2].item()]
        if others.size and not array.dtype.hasobject
        else []
    )
    place = element_text(source.name, source.index)
    fixes = [
        Fix(
            phrase(
                "{advice}; or correct {element}, to {example} for example",
                advice=public(birth.advice),
                element=public(place),
                example=value,
            ),
            edits=(Edit("set_elements", source.name, {"indices": [source.index], "value": value}),),
        )
        for value in dict.fromkeys(
            [*typical, array.dtype.type(1).item()] if not array.dtype.hasobject else []
        )
    ]
    return context.trials.first_that_works(
        fixes, _all_finite, f"with that value, {_FINITE}"
    ) or Fix(birth.advice)


def _all_finite(outputs: Outputs) -> bool:
    return not any(map(has_non_finite, outputs.values()))


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
