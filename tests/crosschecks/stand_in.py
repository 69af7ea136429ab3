"""A runtime with planted faults: onnxruntime, behind an importer that is as bad as it is told.

Usage: python stand_in.py FAULTS MODEL INPUTS OUTPUTS. FAULTS is a JSON list. Each fault has an
effect under "does", and the conditions of `is_struck` that say which nodes it strikes.
"""

import json
import os
import signal
import sys
import time

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


class Refusal(Exception):
    pass


class Crash(Exception):
    pass


class Hang(Exception):
    pass


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from graphs_in(attribute.g)


def is_struck(node, graph, model, fault):
    makers = {name: maker for maker in graph.node for name in maker.output}
    outputs = {info.name for info in graph.output}
    stored = {tensor.name for own in graphs_in(model.graph) for tensor in own.initializer}
    stored |= {name for name, maker in makers.items() if maker.op_type == "Constant"}
    types = {i.name: i.type.tensor_type for i in (*graph.input, *graph.value_info, *graph.output)}
    first = types.get(node.input[0]) if node.input else None
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}

    def follows(node, ops):
        hidden = (makers[n] for n in node.input if n in makers and n not in outputs)
        return not ops or any(m.op_type == ops[-1] and follows(m, ops[:-1]) for m in hidden)

    conditions = {
        "op": lambda op: node.op_type == op,
        "name": lambda name: node.name == name,
        "after": lambda ops: follows(node, ops),
        "beside": lambda op: any(other.op_type == op for other in graph.node),
        "nested": lambda _: graph is not model.graph,
        "constant": lambda at: node.input[at] in stored,
        "computed": lambda at: node.input[at] not in stored,
        "dynamic": lambda _: first and any(not d.HasField("dim_value") for d in first.shape.dim),
        "rank": lambda rank: first and len(first.shape.dim) == rank,
        "width": lambda size: first and first.shape.dim[-1].dim_value == size,
        "dtype": lambda name: first and first.elem_type == getattr(onnx.TensorProto, name),
        "attributes": lambda wanted: wanted.items() <= attributes.items(),
    }
    named = conditions.keys() & fault.keys()
    return bool(named) and all(conditions[key](fault[key]) for key in conditions if key in named)


def strike(node, graph, fault):
    effect = fault["does"]
    if effect == "refuse":
        raise Refusal(fault.get("says", "import failed").format(name=node.name, op=node.op_type))
    if effect in ("crash", "hang"):
        raise Crash if effect == "crash" else Hang
    if effect == "become":
        node.op_type = fault.get("other", node.op_type)
        del node.attribute[:]
        node.attribute.extend(
            helper.make_attribute(*pair) for pair in fault.get("with", {}).items()
        )
    else:
        operand = numpy_helper.from_array(np.array(fault["by"], fault.get("in", "float32")))
        operand.name = f"{node.output[0]}.operand"
        graph.initializer.append(operand)
        append(node, graph, [(effect, [operand.name], {})])


def append(node, graph, steps):
    """Pass the node's first output through more ops."""
    result, at = node.output[0], list(graph.node).index(node)
    names = [f"{result}.{len(graph.node)}.{number}" for number in range(len(steps))] + [result]
    node.output[0] = names[0]
    for number, (op, operands, attributes) in enumerate(steps):
        step = helper.make_node(op, [names[number], *operands], [names[number + 1]], **attributes)
        graph.node.insert(at + 1 + number, step)


def strike_model(model, fault):
    dims = [d for info in model.graph.input for d in info.type.tensor_type.shape.dim]
    returned = [info.type.tensor_type.elem_type for info in model.graph.output]
    domains = {opset.domain: opset.version for opset in model.opset_import}
    refusals = {
        "always": lambda _: True,
        "newest_opset": lambda newest: domains[""] > newest,
        "newest_ir": lambda newest: model.ir_version > newest,
        "domain": lambda domain: domain in domains,
        "static_only": lambda _: any(not d.HasField("dim_value") for d in dims),
        "most_nodes": lambda most: len(model.graph.node) > most,
        "returns": lambda name: getattr(onnx.TensorProto, name) in returned,
    }
    if any(refuses(fault[key]) for key, refuses in refusals.items() if key in fault):
        raise Refusal(fault.get("says", "cannot read this model"))
    if dtype := fault.get("computes_in"):
        narrow = helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, dtype, dtype)))
        infos = (*model.graph.value_info, *model.graph.output)
        floats = {i.name for i in infos if i.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
        for node in [node for node in model.graph.node if node.output[0] in floats]:
            steps = [("Cast", [], {"to": narrow}), ("Cast", [], {"to": onnx.TensorProto.FLOAT})]
            append(node, model.graph, steps)


def run(faults, path, inputs, outputs):
    faults, model = json.loads(faults), onnx.shape_inference.infer_shapes(onnx.load(path))
    struck = [
        (node, graph, fault)
        for graph in graphs_in(model.graph)
        for node in graph.node
        for fault in faults
        if fault.get("op", node.op_type) == node.op_type and is_struck(node, graph, model, fault)
    ]
    for fault in faults:
        strike_model(model, fault)
    for found in struck:
        strike(*found)
    del model.graph.value_info[:]
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = ort.InferenceSession(model.SerializeToString(), options)
        results = session.run(None, dict(np.load(inputs)))
    except Exception as error:
        raise Refusal(str(error)) from None
    if not any(fault.get("writes_nothing") for fault in faults):
        np.savez(
            outputs, **{o.name: v for o, v in zip(session.get_outputs(), results, strict=True)}
        )


if __name__ == "__main__":
    try:
        run(*sys.argv[1:])
    except Refusal as refusal:
        sys.exit(str(refusal))
    except Crash:
        os.kill(os.getpid(), signal.SIGKILL)
    except Hang:
        time.sleep(600)
