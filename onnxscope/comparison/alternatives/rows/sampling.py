"""Ops that resample an image, or rearrange its pixels."""

import itertools
from collections.abc import Iterator
from typing import Any

from onnxscope.comparison.alternatives.table import Option, Site, row, with_attributes
from onnxscope.graph.analysis import op_set

_COORDINATES = "coordinate_transformation_mode"
_COORDINATE_MODES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
# Those of PyTorch's nearest and nearest-exact, TensorFlow's align_corners, and ONNX's default.
_NEAREST = (
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_ceil"),
    ("align_corners", "round_prefer_ceil"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "floor"),
    ("asymmetric", "round_prefer_floor"),
    ("align_corners", "floor"),
    ("asymmetric", "ceil"),
)


@row("Resize Upsample")
def resize_modes(site: Site) -> Iterator[Option]:
    own = site.attributes
    if site.opset < 11:  # It has no choice of coordinates yet.
        own |= {_COORDINATES: "asymmetric", "nearest_mode": "floor"}
    if own[_COORDINATES] == "tf_crop_and_resize":
        return
    for mode in dict.fromkeys((own["mode"], "linear", "nearest", "cubic")):
        if mode == "nearest":
            choices = [{_COORDINATES: how, "nearest_mode": rounding} for how, rounding in _NEAREST]
        else:
            choices = [{_COORDINATES: how} for how in _COORDINATE_MODES]
        if mode != own["mode"]:
            choices = choices[:3]
        for choice in choices:
            yield from with_attributes(site, {"mode": mode, **choice}, own, opset=11)


@row("Resize")
def resize_filter(site: Site) -> Iterator[Option]:
    own: dict[str, Any] = {"antialias": 0} | site.attributes
    # Pillow and TensorFlow use the first cubic kernel, PyTorch and OpenCV the second.
    kernels: list[dict[str, Any]] = [
        {"cubic_coeff_a": a, "exclude_outside": n} for a, n in ((-0.5, 1), (-0.75, 0), (-0.5, 0))
    ]
    for kernel in kernels if own["mode"] == "cubic" else ():
        yield from with_attributes(site, kernel, own)
    smoothed: dict[str, list[dict[str, Any]]] = {"linear": [{}], "cubic": kernels[:2]}
    for kernel in smoothed.get(own["mode"], []):
        toggled = {"antialias": 1 - own["antialias"], "exclude_outside": 1 - own["antialias"]}
        yield from with_attributes(site, toggled | kernel, own, opset=18)


@row("GridSample", op_set(microsoft="GridSample"))
def grid_sample_modes(site: Site) -> Iterator[Option]:
    own = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": 0} | site.attributes
    prefix = "bi" if site.opset < 20 or site.node.domain else ""
    modes = dict.fromkeys((own["mode"], f"{prefix}linear", "nearest", f"{prefix}cubic"))
    paddings = dict.fromkeys((own["padding_mode"], "zeros", "border", "reflection"))
    for mode, padding, corners in itertools.product(modes, paddings, (0, 1)):
        wanted = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield from with_attributes(site, wanted, own)


@row("RoiAlign")
def roi_align_offset(site: Site) -> Iterator[Option]:
    own = {_COORDINATES: "output_half_pixel"} | site.attributes
    for mode in ("half_pixel", "output_half_pixel"):
        yield from with_attributes(site, {_COORDINATES: mode}, own, opset=16)


@row("DepthToSpace")
def depth_to_space_order(site: Site) -> Iterator[Option]:
    for mode in ("CRD", "DCR"):
        yield from with_attributes(
            site, {"mode": mode}, {"mode": "DCR"} | site.attributes, opset=11
        )
