"""What a user does with the lists, in onnxruntime alone."""

import numpy as np
import onnx
from onnxruntime.transformers.onnx_model import OnnxModel

from tests.comparison.faults import copy_of
from tests.support.models import plain_run


def named(model):
    """Each node takes the name of its output."""
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def half_without(model, node_block_list):
    wrapper = OnnxModel(copy_of(model))
    wrapper.convert_float_to_float16(False, node_block_list=list(node_block_list))
    wrapper.topological_sort()
    return wrapper.model


def snr_db(model, reference, feeds, *, optimize=True):
    """That of the worst output."""
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    types = {i.name: i.type.tensor_type.elem_type for i in proto.graph.input}
    fitted = {k: v.astype(onnx.helper.tensor_dtype_to_np_dtype(types[k])) for k, v in feeds.items()}
    got = plain_run(proto, fitted, optimize=optimize)
    with np.errstate(all="ignore"):
        return min(
            20 * np.log10(np.linalg.norm(value) / np.linalg.norm(got[name] - value))
            for name, value in plain_run(reference, feeds).items()
        )
