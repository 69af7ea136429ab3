"""Which element wins or comes first: repeated indices, ties, running sums and flattened maps."""

from collections.abc import Iterator

import numpy as np

from onnxscope.comparison.alternatives.table import Option, Site, option, row, with_attributes
from onnxscope.phrases import phrase, public

_REDUCTION_OPSETS = {"add": 16, "max": 18, "min": 18}
_OTHER_TEST = {"Greater": "GreaterOrEqual", "Less": "LessOrEqual"}
_OTHER_TEST |= {loose: strict for strict, loose in _OTHER_TEST.items()}
_FLAGS = {
    "ArgMax": ("select_last_index",),
    "ArgMin": ("select_last_index",),
    "CumSum": ("exclusive", "reverse"),
    "Trilu": ("upper",),
}
_CAN_SELECT_LAST = 12


@row("ScatterElements ScatterND")
def scatter_reduction(site: Site) -> Iterator[Option]:
    own = site.attributes.get("reduction", "none")
    if own in ("max", "min"):
        cause = phrase(
            "its {own} takes in the value that was there before, and the reference's does not, as "
            "with include_self=False",
            own=public(own),
        )
        advice = phrase("scatter the updates once without a reduction first")
        yield option("updates only", cause, advice, steps=_of_the_updates_only(site))
    if own != "none":
        return
    repeats = _repeats_an_index(site)
    lost = phrase("of the updates to a repeated index it keeps only one")
    for meant in _REDUCTION_OPSETS if repeats else ["add"]:
        options = with_attributes(
            site, {"reduction": meant}, {"reduction": own}, opset=_REDUCTION_OPSETS[meant]
        )
        for choice, cause, advice, rewrite in options:
            why = phrase("{lost}: {cause}", lost=lost, cause=cause) if repeats else cause
            yield choice, why, advice, rewrite
            if meant != "add":
                why = phrase("{why}, without the value that was there before", why=why)
                advice = phrase("{advice}, after a scatter without a reduction", advice=advice)
                steps = _of_the_updates_only(site)
                yield f"{choice} of the updates", why, advice, {**rewrite, "steps": steps}


def _of_the_updates_only(site: Site) -> list[str]:
    """A maximum or a minimum that starts from one of the updates leaves the old value out."""
    axis = f"<axis={site.attributes['axis']}>" if "axis" in site.attributes else ""
    return [f"started = {site.node.op_type}{axis}(in0, in1, in2)", site.itself(0, "started")]


@row(" ".join(_FLAGS))
def flag(site: Site) -> Iterator[Option]:
    for name in _FLAGS[site.node.op_type]:
        own = site.attributes.get(name, 0)
        needs = {"opset": _CAN_SELECT_LAST} if name == "select_last_index" else {}
        yield from with_attributes(site, {name: int(not own)}, {name: own}, **needs)


@row(" ".join(_OTHER_TEST))
def comparison_ties(site: Site) -> Iterator[Option]:
    own, meant = site.node.op_type, _OTHER_TEST[site.node.op_type]
    left, right = map(site.value, site.node.inputs)
    if (left == right).any():
        names = {"own": public(own), "meant": public(meant)}
        cause = phrase("where its operands are equal, the reference tests as {meant} does", **names)
        advice = phrase("use {meant} in place of {own}", **names)
        steps = [f"out0 = {meant}(in0, in1)"]
        yield option(meant, cause, advice, steps=steps, opset=12)


@row("Flatten Reshape")
def flattening_order(site: Site) -> Iterator[Option]:
    """A Linear that was trained on channels-last maps, and now gets channels-first ones."""
    result, shape = site.address(site.node.outputs[0]), site.shape
    if len(shape) != 4 or result not in site.run or sum(size > 1 for size in shape[1:]) < 2:
        return
    if site.run.type(result).shape != (shape[0], np.prod(shape[1:])):
        return
    for order, where in (([0, 2, 3, 1], "axis 1 last"), ([0, 3, 1, 2], "the last axis first")):
        cause = phrase(
            "the reference flattens the map with {where}, as between NCHW and NHWC",
            where=public(where),
        )
        advice = phrase("put a Transpose with perm {order} before it", order=public(str(order)))
        steps = [f"moved = Transpose<perm={order}>(in0)", site.itself(0, "moved")]
        yield option(where, cause, advice, steps=steps)


def _repeats_an_index(site: Site) -> bool:
    indices = site.value(site.node.inputs[1])
    if not indices.size:
        return False
    if site.node.op_type == "ScatterND":
        places = indices.reshape(-1, indices.shape[-1])
        return len(np.unique(places, axis=0)) < len(places)
    axis = site.attributes["axis"]
    return bool((np.diff(np.sort(indices, axis), axis=axis) == 0).any())
