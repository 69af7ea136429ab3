"""non_finite: the first unintended NaN or Inf behind an output, and why it was made."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.diagnosis.context import Inquiry
from onnxscope.diagnosis.explainers.non_finite_causes import Birth, birth_at
from onnxscope.display import count, element_text, join_words, number_text
from onnxscope.findings import Edit, Finding, Fix, Severity, Source
from onnxscope.graph import Address
from onnxscope.provenance import Element, Step, Trace, Tracer, TrailEnds
from onnxscope.verification import Outputs

# These turn a NaN into an ordinary number, so no output shows it.
_SWALLOW_NAN = {"ArgMax", "ArgMin", "TopK"}
_PASS_ALONG = {"Cast", "Identity", "Reshape", "Transpose", "Unsqueeze"}
_FINITE = "no output has NaN or Inf"


def explain(inquiry: Inquiry) -> Iterator[Finding]:
    """One finding: once the first is mended, the others most often go with it."""
    outputs = [Address(id) for id, value in inquiry.run.outputs.items() if _has_non_finite(value)]
    for address in outputs:
        maker = inquiry.graph.producer(address.id)
        scores = Address(maker.inputs[0]) if maker and maker.op_type == "ZipMap" else address
        for start in _samples(inquiry, scores):
            if finding := _follow(inquiry, start, "error", f"it reaches {_outputs_text(outputs)}"):
                yield finding
                return
    for node in inquiry.graph.walk():
        if node.op_type in _SWALLOW_NAN and not inquiry.mattering.isdisjoint(node.outputs):
            for step in inquiry.executions(node):
                if (
                    "float" in step.data.array.dtype.name
                    and (bad := np.isnan(step.data.array)).any()
                ):
                    effect = (
                        f"{node.label} hides it from the outputs, and gives an arbitrary result"
                    )
                    yield from filter(
                        None, [_follow(inquiry, step.data.at_flat(bad.argmax()), "warning", effect)]
                    )
                    return


def _outputs_text(outputs: Sequence[Address]) -> str:
    return f"the output{'s' if outputs[1:] else ''} {join_words(outputs)}"


def _has_non_finite(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_non_finite, value))
    if isinstance(value, dict):
        return _has_non_finite(np.array(list(value.values())))
    return (
        isinstance(value, np.ndarray)
        and "float" in value.dtype.name
        and not np.isfinite(value).all()
    )


def _samples(inquiry: Inquiry, address: Address) -> Iterator[Element]:
    """The first and the last of each sort, NaN first."""
    value = inquiry.tracer.values.array(address)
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


def _follow(inquiry: Inquiry, start: Element, severity: Severity, effect: str) -> Finding | None:
    tracer = Tracer(inquiry.run, to_inputs=True)
    chain = _chain(inquiry, start)
    first = inquiry.graph.tensor(chain[-1].address.id)
    if first.producer is None and first.stored is None:
        return _given(inquiry, chain, severity, effect)
    is_intended = _is_mask_value(inquiry, chain[-1]) and not _is_a_factor(inquiry, chain)
    if is_intended or _masked_softmax(inquiry, chain):
        # The Inf is meant. The fault is where it first turns into NaN, if it does.
        chain = [element for element in chain if math.isnan(tracer.values.of(element))]
        if not chain:
            return None
    elif first.stored is not None:
        return _given(inquiry, chain, severity, effect)
    step = _step(inquiry, chain[-1])
    birth = birth_at(tracer, step, chain[-1])
    trace = tracer.trace(birth.lead) if birth.lead else None
    own = step.node.as_source()
    sources: tuple[Source, ...] = (own,)
    if trace and trace.source.kind != "node":
        sources = (_with_its_row(inquiry, trace.source), own)
    value = tracer.values.of(chain[-1])
    made = int((~np.isfinite(step.result.array)).sum())
    return Finding(
        kind="non_finite",
        severity=severity,
        **step.node.place(step.iterations),
        message=f"{birth.what} makes {_word(value)}",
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
        fix=_fix(inquiry, birth, trace, severity),
    )


def _with_its_row(inquiry: Inquiry, source: Source) -> Source:
    if source.kind == "input" and source.index and source.name in inquiry.input_shapes:
        row = inquiry.feeds[source.name][source.index[:-1]]
        if row.size > 1 and (row == source.value).all():
            return replace(
                source, note=f"as is all of {element_text(source.name, source.index[:-1])}"
            )
    return source


def _chain(inquiry: Inquiry, start: Element) -> list[Element]:
    """From a non-finite element back to the first that led to it."""
    tracer, chain = inquiry.tracer, [start]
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
        broken.sort(key=lambda lead: (not math.isnan(values[lead]), _is_mask_value(inquiry, lead)))
        if not broken and not (
            broken := _any_broken_operand(inquiry, element, had_rule=bool(leads))
        ):
            return chain
        chain.append(broken[0])


def _any_broken_operand(inquiry: Inquiry, element: Element, *, had_rule: bool) -> list[Element]:
    """For an op without a rule, any NaN or Inf among its operands is the likely way in."""
    tensor = inquiry.graph.tensor(element.address.id)
    if had_rule or tensor.producer is None or tensor.stored is not None:
        return []
    operands = [
        o
        for o in _step(inquiry, element).inputs
        if o.address in inquiry.run and _has_non_finite(o.array)
    ]
    samples = [sample for operand in operands for sample in _samples(inquiry, operand.address)]
    return sorted(samples, key=lambda sample: not math.isnan(inquiry.tracer.values.of(sample)))


def _step(inquiry: Inquiry, element: Element) -> Step:
    node = inquiry.graph.producer(element.address.id)
    assert node is not None
    return Step(
        node,
        element.address.iterations,
        node.outputs.index(element.address.id),
        inquiry.tracer.values,
    )


def _is_mask_value(inquiry: Inquiry, element: Element) -> bool:
    """An infinity that the model's author wrote down: alone, or among zeros and ones."""
    tensor = inquiry.graph.tensor(element.address.id)
    if math.isnan(inquiry.tracer.values.of(element)):
        return False
    if tensor.stored is None:
        return tensor.producer is not None and tensor.producer.op_type == "ConstantOfShape"
    array = inquiry.tracer.values.array(element.address)
    return bool((np.isinf(array) | (array == 0) | (array == 1)).all())


def _is_a_factor(inquiry: Inquiry, chain: Sequence[Element]) -> bool:
    """A mask's infinity is selected or added. One that scales is a weight that overflowed."""
    makers = (inquiry.graph.producer(element.address.id) for element in reversed(chain[:-1]))
    first_use = next((n.op_type for n in makers if n and n.op_type not in _PASS_ALONG), None)
    is_positive = inquiry.tracer.values.of(chain[-1]) > 0
    return first_use in ("MatMul", "Gemm", "Conv") or (first_use == "Mul" and is_positive)


def _masked_softmax(inquiry: Inquiry, chain: Sequence[Element]) -> bool:
    """Whether a softmax made the first NaN from -inf, however that -inf was made."""
    values = [inquiry.tracer.values.of(element) for element in chain]
    first_nan = sum(map(math.isnan, values)) - 1
    node = inquiry.graph.producer(chain[first_nan].address.id)
    return bool(
        node
        and "Softmax" in node.op_type
        and first_nan >= 0
        and values[first_nan + 1 : first_nan + 2] == [-math.inf]
    )


def _given(
    inquiry: Inquiry, chain: Sequence[Element], severity: Severity, effect: str
) -> Finding | None:
    """The value was fed or stored."""
    tracer = inquiry.tracer
    source = tracer.trace(chain[-1]).source
    is_fed = source.kind == "input"
    if is_fed and source.value == -math.inf and _masked_softmax(inquiry, chain):
        chain = [element for element in chain if math.isnan(tracer.values.of(element))] + [
            chain[-1]
        ]
    elif is_fed and all(tracer.values.of(element) == -math.inf for element in chain):
        return None  # An additive mask, passed through.
    reader = inquiry.graph.producer(chain[-2].address.id) if len(chain) > 1 else None
    value = tracer.values.array(chain[-1].address)
    bad = sum(
        int((~np.isfinite(part)).sum()) for part in (value if isinstance(value, list) else [value])
    )
    edits = (
        (Edit("replace_non_finite", source.name, {"value": 0}),)
        if source.name in inquiry.input_shapes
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
        message=f"{source.name} already holds {_word(source.value)}",
        cause=f"it has {count(bad, 'element')} that {'is' if bad == 1 else 'are'} not finite",
        details=(("effect", effect),),
        sources=(source,),
        path=(chain[-1].address.id,),
        fix=inquiry.trials.verify(fix, _all_finite, f"with 0 in their place, {_FINITE}")
        if severity == "error"
        else fix,
    )


def _fix(inquiry: Inquiry, birth: Birth, trace: Trace | None, severity: Severity) -> Fix:
    if trace and trace.source.kind == "constant" and trace.source.index:
        return Fix(
            f"correct the stored {element_text(trace.source.name, trace.source.index)}, and export again"
        )
    if (
        trace is None
        or trace.source.kind != "input"
        or trace.source.name not in inquiry.input_shapes
        or severity != "error"
    ):
        return Fix(birth.advice)
    source: Source = trace.source
    array = inquiry.feeds[source.name]
    others = array[array != source.value]
    typical = (
        [np.sort(others)[others.size // 2].item()]
        if others.size and not array.dtype.hasobject
        else []
    )
    place = element_text(source.name, source.index)
    fixes = [
        Fix(
            f"{birth.advice}; or correct {place}, to {number_text(value)} for example",
            edits=(Edit("set_elements", source.name, {"indices": [source.index], "value": value}),),
        )
        for value in dict.fromkeys(
            [*typical, array.dtype.type(1).item()] if not array.dtype.hasobject else []
        )
    ]
    return inquiry.trials.first_that_works(
        fixes, _all_finite, f"with that value, {_FINITE}"
    ) or Fix(birth.advice)


def _all_finite(outputs: Outputs) -> bool:
    return not any(map(_has_non_finite, outputs.values()))


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
