"""What a sliding window finds at the border, and where its last step falls."""

from collections.abc import Iterator
from typing import Any

from onnxscope.comparison.alternatives.table import Option, Site, option, row, with_attributes
from onnxscope.phrases import phrase, public

_PAD_TAKES_INPUTS = 11
_WRAP_OPSET = 19


@row("MaxPool")
def max_pool_pads_with_zeros(site: Site) -> Iterator[Option]:
    if any(pads := _pads(site)) and len(site.node.outputs) == 1:
        cause = phrase(
            "its pads {pads} count as -inf, and the reference pads with zeros, which win over "
            "negative values at the border. A Pad of zeros cannot be folded into a MaxPool's pads",
            pads=public(pads),
        )
        advice = phrase("keep the Pad as a node of its own, before the MaxPool")
        yield option("zeros", cause, advice, **_padded_first(site, pads, "constant"))


@row("AveragePool")
def average_counts_padding(site: Site) -> Iterator[Option]:
    own = site.attributes
    if any(_pads(site)) or own.get("ceil_mode"):
        counts = own.get("count_include_pad", 0)
        yield from with_attributes(site, {"count_include_pad": 1 - counts}, opset=7)


@row("AveragePool MaxPool")
def pool_ceil_mode(site: Site) -> Iterator[Option]:
    own = site.attributes
    if any(stride > 1 for stride in own.get("strides", ())):
        wanted = {"ceil_mode": 1 - own.get("ceil_mode", 0)}
        yield from with_attributes(site, wanted, opset=10, reshapes=True)


@row("AveragePool Conv MaxPool")
def padding_side(site: Site) -> Iterator[Option]:
    """TensorFlow's SAME puts an odd pixel at the end, and PyTorch pads both sides alike."""
    own = _pads(site)
    rank = len(own) // 2
    if not any(own):
        return
    choices = {
        "SAME_UPPER": {"auto_pad": "SAME_UPPER", "pads": None},
        "the same on both sides": {"auto_pad": None, "pads": [r // 2 for r in _reaches(site)] * 2},
        "SAME_LOWER": {"auto_pad": "SAME_LOWER", "pads": None},
    }
    strides = site.attributes.get("strides") or [1] * rank
    seen = [own]
    for name, attributes in choices.items():
        pads: Any = attributes["pads"] or _same_pads(site, name)  # type: ignore[index]
        starts = [other[:rank] for other in seen]
        if pads[:rank] not in starts and _sizes(site, pads, strides) == _sizes(site, own, strides):
            seen.append(pads)
            cause = phrase(
                "it pads by {own}, and the reference by {meant}, so every window is shifted",
                own=public(own),
                meant=public(pads),
            )
            advice = phrase("make its padding {padding}", padding=public(name))
            yield option(name, cause, advice, attributes=attributes)


@row("AveragePool Conv")
def window_padding_mode(site: Site) -> Iterator[Option]:
    pads = _pads(site)
    for mode in ("reflect", "edge", "wrap") if any(pads) else ():
        if mode != "wrap" or site.opset >= _WRAP_OPSET:
            names = {"mode": public(mode), "op": public(site.node.op_type)}
            cause = phrase(
                "its own pads ignore the border's values, and the reference pads in {mode} mode",
                **names,
            )
            advice = phrase(
                "put a Pad with mode={mode} before the {op}, in place of its pads", **names
            )
            yield option(mode, cause, advice, **_padded_first(site, pads, mode))


@row("Pad")
def pad_mode(site: Site) -> Iterator[Option]:
    for mode in ("constant", "reflect", "edge"):
        yield from with_attributes(site, {"mode": mode})
    yield from with_attributes(site, {"mode": "wrap"}, opset=_WRAP_OPSET)


def _reaches(site: Site) -> list[int]:
    own = site.attributes
    kernel = own.get("kernel_shape") or site.value(site.node.inputs[1]).shape[2:]
    dilations = own.get("dilations") or [1] * len(kernel)
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def _pads(site: Site) -> list[int]:
    own = site.attributes
    if own["auto_pad"].startswith("SAME"):
        return _same_pads(site, own["auto_pad"])
    return list(own.get("pads") or [0] * 2 * len(site.shape[2:]))


def _same_pads(site: Site, mode: str) -> list[int]:
    sizes = site.shape[2:]
    axes = zip(
        sizes, site.attributes.get("strides") or [1] * len(sizes), _reaches(site), strict=True
    )
    totals = [max((size - 1) // stride * stride + reach - size, 0) for size, stride, reach in axes]
    starts = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
    return starts + [total - start for total, start in zip(totals, starts, strict=True)]


def _sizes(site: Site, pads: list[int], strides: Any) -> list[int]:
    sizes = site.shape[2:]
    axes = enumerate(zip(sizes, strides, _reaches(site), strict=True))
    return [(n + pads[at] + pads[at + len(sizes)] - reach) // step for at, (n, step, reach) in axes]


def _padded_first(site: Site, pads: list[int], mode: str) -> dict[str, Any]:
    rank = len(pads) // 2
    full = [0, 0, *pads[:rank], 0, 0, *pads[rank:]]
    rewrite: dict[str, Any] = {"attributes": {"pads": None, "auto_pad": None}}
    if site.opset < _PAD_TAKES_INPUTS:
        pad = f'padded = Pad<mode="{mode}", pads={full}>(in0)'
    else:
        pad = f'padded = Pad<mode="{mode}">(in0, pads)'
        rewrite["constants"] = {"pads": (full, "int64")}
    return {**rewrite, "steps": [pad, site.itself(0, "padded")]}
