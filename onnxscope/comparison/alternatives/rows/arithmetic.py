"""Signs and rounding in division, epsilons, and constants that a converter capped."""

from collections.abc import Iterator

import numpy as np

from onnxscope.comparison.alternatives.table import Option, Site, option, row
from onnxscope.graph import is_float
from onnxscope.graph.analysis import NORMALIZATION_OPS, downstream, op_set
from onnxscope.phrases import phrase, public

# Those of PyTorch, Flax and T5, Keras, and BERT come first.
_EPSILONS = (1e-5, 1e-6, 1e-3, 1e-12, 1e-8, 1e-7, 1e-4, 1e-2)
_LARGEST_EPSILON = 0.011
# The float16 converters cap at 1e4 by default, or else at the largest float16.
_CAPS = (1e4, 65504.0)
_UNCAPPED = (32768.0, 32767.0, 65535.0, 65536.0, 5e4, 1e5, 1e6, 1e9)
_MOST_MASK_ELEMENTS = 1 << 22


@row("Div")
def division_floors(site: Site) -> Iterator[Option]:
    if not site.dtype.startswith("int") or not _has_negative(site):
        return
    cause = phrase(
        "an integer Div rounds a negative quotient toward zero, and the reference floors it, as "
        "Python's // does"
    )
    advice = phrase(
        "subtract Mod(a, b) from a before dividing, or keep a positive: for a ceiling, write "
        "(n + b - 1) // b in place of -(-n // b)"
    )
    steps = [
        "remainder = Mod(in0, in1)",
        "multiple = Sub(in0, remainder)",
        "out0 = Self(multiple, in1)",
    ]
    yield option("floor", cause, advice, steps=steps, opset=10)


@row("Mod")
def remainder_sign(site: Site) -> Iterator[Option]:
    if not _has_negative(site):
        return
    fmod = site.attributes["fmod"]
    signs = ["divisor, as in Python", "dividend, as in C"]
    cause = phrase(
        "its remainder has the sign of the {own}, and the reference's that of the {meant}",
        own=public(signs[fmod]),
        meant=public(signs[1 - fmod]),
    )
    if is_float(site.dtype):  # Floats must have fmod=1.
        steps = ["ratio = Div(in0, in1)", "whole = Floor(ratio)", "multiple = Mul(whole, in1)"]
        advice = phrase("compute a - Floor(a / b) * b")
        yield option("floor", cause, advice, steps=[*steps, "out0 = Sub(in0, multiple)"])
    else:
        advice = phrase("set fmod={fmod}", fmod=public(1 - fmod))
        yield option(1 - fmod, cause, advice, attributes={"fmod": 1 - fmod})


@row("Cast")
def cast_rounds(site: Site) -> Iterator[Option]:
    result = site.address(site.node.outputs[0])
    if not is_float(site.dtype) or result not in site.run:
        return
    value = site.value(site.node.inputs[0])
    if "int" in (site.run.type(result).dtype or "") and (value != np.trunc(value)).any():
        for op, how in (("Floor", "down"), ("Round", "to the nearest"), ("Ceil", "up")):
            cause = phrase(
                "a Cast to integers truncates toward zero, and the reference rounds {how}",
                how=public(how),
            )
            steps = [f"whole = {op}(in0)", "out0 = Self(whole)"]
            yield option(op, cause, phrase("put a {op} before it", op=public(op)), steps=steps)


@row("Round")
def round_halves(site: Site) -> Iterator[Option]:
    if not (site.value(site.node.inputs[0]) % 1 == 0.5).any():
        return
    away = [
        "size = Abs(in0)",
        "raised = Add(size, half)",
        "whole = Floor(raised)",
        "sign = Sign(in0)",
    ]
    choices = {
        "away from zero": ("Sign(x) * Floor(Abs(x) + 0.5)", [*away, "out0 = Mul(sign, whole)"]),
        "up": ("Floor(x + 0.5)", ["raised = Add(in0, half)", "out0 = Floor(raised)"]),
    }
    for how, (formula, steps) in choices.items():
        cause = phrase(
            "it rounds a half to the even neighbor, and the reference {how}", how=public(how)
        )
        advice = phrase("compute {formula}", formula=public(formula))
        yield option(how, cause, advice, steps=steps, constants={"half": (0.5, site.dtype)})


@row(op_set(ml="Normalizer"))
def largest_magnitude(site: Site) -> Iterator[Option]:
    if site.attributes["norm"] == "MAX" and _has_negative(site):
        cause = phrase(
            "with norm=MAX it divides by a row's largest value, and the reference by its largest "
            "absolute value, as scikit-learn does"
        )
        steps = ["size = Abs(in0)", "share = Self(size)", "sign = Sign(in0)"]
        advice = phrase("normalize Abs(x), and multiply by Sign(x)")
        yield option("absolute", cause, advice, steps=[*steps, "out0 = Mul(share, sign)"], opset=9)


@row(
    NORMALIZATION_OPS,
    op_set(
        microsoft="EmbedLayerNormalization GroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization"
    ),
)
def epsilon_attribute(site: Site) -> Iterator[Option]:
    if (own := site.attributes.get("epsilon")) is not None:
        for meant in _EPSILONS:
            yield from _epsilon(own, meant, attributes={"epsilon": meant})


@row("Add Clip Max")
def epsilon_constant(site: Site) -> Iterator[Option]:
    """In a normalization that is spelled out: a tiny constant on its way to a root or a divisor."""
    node = site.node
    passed = downstream(node.graph, node.outputs, lambda n, _: n.standard_op in ("Cast", "Expand"))
    readers = {reader.standard_op for id in passed for reader in node.graph.consumers(id)}
    if not is_float(site.dtype) or readers.isdisjoint(("Div", "Log", "Pow", "Reciprocal", "Sqrt")):
        return
    for at, value in site.constants(1):
        for meant in _EPSILONS if value.size and 0 <= value.item() <= _LARGEST_EPSILON else ():
            constants = {"epsilon": (np.full(value.shape, meant).tolist(), site.dtype)}
            steps = [site.itself(at, "epsilon")]
            yield from _epsilon(value.item(), meant, steps=steps, constants=constants)


@row("Add Clip Div Max Min Mul Pow Sub Where")
def capped_constant(site: Site) -> Iterator[Option]:
    for at, value in site.constants(_MOST_MASK_ELEMENTS):
        dtype = value.dtype.name
        if dtype not in ("float16", "float32", "float64") or not value.size:
            continue
        cap, largest = float(np.abs(value).max()), float(np.finfo(value.dtype).max)
        if cap not in _CAPS:
            continue
        is_scalar = value.size == 1
        cap = cap if (value == cap).any() else -cap
        sizes = [
            size
            for size in (largest, *_UNCAPPED[: None if is_scalar else 0])
            if abs(cap) < size <= largest
        ]
        for meant in (size if cap > 0 else -size for size in sizes):
            cause = phrase(
                "its constant is {cap}, where converters to float16 cap larger ones, and the "
                "reference behaves as with {meant}",
                cap=cap,
                meant=meant,
            )
            advice = phrase(
                "restore it to {meant}, or convert with a higher max_finite_val", meant=meant
            )
            constants = {
                "uncapped": (np.full(value.shape if is_scalar else (), meant).tolist(), dtype)
            }
            steps = [site.itself(at, "uncapped")]
            if not is_scalar:
                constants["cap"] = cap, dtype
                steps = [
                    f"is_capped = Equal(in{at}, cap)",
                    f"restored = Where(is_capped, uncapped, in{at})",
                    site.itself(at, "restored"),
                ]
            yield option(meant, cause, advice, steps=steps, constants=constants)


def _has_negative(site: Site) -> bool:
    return any((site.value(id) < 0).any() for id in site.node.inputs)


def _epsilon(own: float, meant: float, **rewrite: object) -> Iterator[Option]:
    if not np.isclose(own, meant, rtol=0.01, atol=0):
        cause = phrase(
            "its epsilon is {own:.3g}, and the reference behaves as with {meant:g}",
            own=own,
            meant=meant,
        )
        advice = phrase("set the epsilon to {meant:g}", meant=meant)
        yield option(f"{own:.3g} to {meant:g}", cause, advice, **rewrite)
