"""suspicious_value: an image that was reshaped where it should have been transposed."""

from typing import Any

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.input_scale import as_nchw, is_smooth, mean_step
from onnxscope.findings import Edit, Finding, Source
from onnxscope.graph.analysis import ImageLayout
from onnxscope.phrases import phrase, public
from onnxscope.transforms import apply_edits

# Read the other way, a scrambled photo is smoother by this factor at least, and a right one is
# rougher. Unlike the distance between colors, this also shows in a gray photo.
_SMOOTHER = 1.3
_SMALLEST_SIDE = 8


def scrambled_image(context: Context, name: str, layout: ImageLayout) -> Finding | None:
    """An image that was reshaped into its layout is smoother when it is read in the other one."""
    array = context.feeds[name]
    images = as_nchw(array, layout)
    if images.shape[1] == 1 or min(images.shape[2:]) < _SMALLEST_SIDE:
        return None
    other = layout.axes.replace("C", "")
    other = other + "C" if layout.axes[-1] != "C" else other.replace("H", "CH")
    shape = [array.shape[axis] for axis in layout.order_to(other)]
    edit = Edit("reinterpret", name, {"shape": shape, "order": [*map(other.index, layout.axes)]})
    restored = as_nchw(apply_edits(context.graph, context.feeds, [edit])[1][name], layout)
    before, after = mean_step(images), mean_step(restored)
    if not (before > _SMOOTHER * after > 0 and is_smooth(restored)):
        return None
    facts: dict[str, Any] = {"name": public(name), "was": public(other), "to": public(layout.axes)}
    evidence = phrase(
        "neighboring pixels differ {times:.1f} times less when it is read as {was}",
        times=public(before / after),
        **facts,
    )
    fix = context.as_user.attempt([edit]).fix(
        phrase("transpose the {was} image to {to}, in place of the reshape", **facts),
        proof=phrase("it is then a smooth image, with all of its pixels"),
    )
    return Finding(
        kind="suspicious_value",
        severity="warning",
        message=phrase("{name} looks like an {was} image that was reshaped to {to}", **facts),
        cause=phrase(
            "a reshape keeps the order of the elements, and so mixes colors and positions"
        ),
        details=(("evidence", evidence),),
        sources=(Source("input", name),),
        fix=fix,
    )
