"""onnxruntime's float16 converter."""

import onnx

from onnxscope.runtime.failure import ExecutionError


def to_float16(model: onnx.ModelProto, blocked: list[str]) -> onnx.ModelProto:
    """Convert all but the nodes of these names, and keep the model's own inputs and outputs float."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    try:
        return convert_float_to_float16(model, keep_io_types=True, node_block_list=blocked)
    except Exception as error:
        raise ExecutionError("load", f"onnxruntime's converter fails: {error!r}") from None
