"""A Squeeze of an axis that is not 1. PyTorch leaves such an axis alone, and ONNX fails on it."""

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause
from onnxscope.findings import Edit, Fix
from onnxscope.phrases import phrase, public
from onnxscope.shapes import source_of
from onnxscope.verification import Outputs


def blame_needless_squeeze(context: Context, clash: Clash) -> SizeCause | None:
    """None unless the model runs without this Squeeze, and gives outputs of the declared ranks."""
    node, ranks = clash.node, declared_ranks(context)
    if node.standard_op != "Squeeze" or not ranks:
        return None
    edit = Edit("rewrite_node", node.id, {"steps": ["out0 = Identity(in0)"], "reshapes": True})
    if not (evidence := context.trials.attempt([edit], lambda got: has_ranks(got, ranks))):
        return None
    sources = [node.as_source(), *(source_of(context.graph, o) for o in clash.origins[:1])]
    inferred = {id: context.analysis.facts[id].shape for id in ranks}
    wrong = [id for id, shape in inferred.items() if shape is not None and len(shape) != ranks[id]]
    if not wrong:
        cause = phrase(
            "either that axis was meant to be 1, or the export kept a squeeze() that PyTorch skips "
            "for any other size. The model also runs without it, so the file does not say which"
        )
        advice = phrase("feed inputs that make that axis 1, or export again without this squeeze()")
        return SizeCause(sources, cause=cause, fix=Fix(advice))
    cause = phrase(
        "the export kept a squeeze() that PyTorch skips for an axis that is not 1. With it, "
        "{output} cannot have its declared rank of {rank}, whatever is fed",
        output=public(wrong[0]),
        rank=public(ranks[wrong[0]]),
    )
    proof = phrase("the model runs, and only so do its outputs have their declared ranks")
    text = phrase("remove {node}", node=public(node.label))
    return SizeCause(sources, cause=cause, fix=evidence.fix(text, proof=proof))


def declared_ranks(context: Context) -> dict[str, int]:
    return {
        tensor.id: len(tensor.declared.shape)
        for tensor in context.graph.outputs
        if tensor.declared and tensor.declared.kind == "tensor"
        if tensor.declared.shape is not None
    }


def has_ranks(outputs: Outputs, ranks: dict[str, int]) -> bool:
    return all(np.ndim(outputs[id]) == rank for id, rank in ranks.items())
