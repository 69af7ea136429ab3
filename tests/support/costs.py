"""Costs from the shapes of a real run. The tests and the benchmarks share this."""

import math

import onnxscope


def observed_macs(run):
    """From the shapes that each product had in a run, in every iteration."""
    total = 0
    for node in run.graph.walk():
        if node.op_type in ("MatMul", "Gemm", "Conv") and run.status(node) == "ran":
            for at in run.iterations(node.outputs[0]) or [()]:
                result = run[onnxscope.Address(node.outputs[0], at)]
                left, right = (run[onnxscope.Address(id, at)].shape for id in node.inputs[:2])
                each = math.prod(right[1:]) if node.op_type == "Conv" else left[-1]
                total += result.size * each
    return total
