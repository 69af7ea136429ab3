"""Plants faults in models, and disguises models, to see whether `compare` still finds its way."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.graph.protos import all_graphs

OTHER_OP = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Div": "Mul",
    "Relu": "Identity",
    "Tanh": "Sigmoid",
    "Sigmoid": "Tanh",
    "Erf": "Tanh",
    "Sqrt": "Abs",
    "Cos": "Sin",
    "Sin": "Cos",
    "Neg": "Abs",
    "Softmax": "LogSoftmax",
    "ReduceMean": "ReduceMax",
    "ReduceSum": "ReduceMean",
    "Greater": "Less",
    "GlobalAveragePool": "GlobalMaxPool",
}


def copy_of(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def nodes_of(model):
    return [node for graph in all_graphs(model) for node in graph.node]


def change_weight(model, node, rng):
    """Give the node its own, noisy copy of one of its float weights."""
    stored = {t.name: t for graph in all_graphs(model) for t in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in nodes_of(model) if n.op_type == "Constant"}
    for at, name in enumerate(node.input):
        if name in stored and stored[name].data_type in (1, 10) and node.op_type != "Resize":
            old = numpy_helper.to_array(stored[name])
            noise = rng.normal(0, 0.2 * (np.abs(old.astype(float)).mean() or 1), old.shape)
            with np.errstate(over="ignore"):
                new = np.asarray(old + noise, old.dtype)
            node.input[at] = "planted"
            model.graph.initializer.append(numpy_helper.from_array(new, "planted"))
            return True
    return False


def change_attribute(model, node, rng):
    for attribute in node.attribute:
        if attribute.name in ("epsilon", "alpha"):
            attribute.f = 0.3
        elif attribute.name == "axis" and node.op_type in ("Softmax", "Concat"):
            attribute.i = 0 if attribute.i else -1
        elif attribute.name == "perm":
            attribute.ints[-2:] = attribute.ints[-2:][::-1]
        elif attribute.name == "pads" and any(attribute.ints):
            attribute.ints[:] = [2 * pad * (at % 4 < 2) for at, pad in enumerate(attribute.ints)]
        elif attribute.name == "post_transform":
            attribute.s = b"SOFTMAX" if attribute.s != b"SOFTMAX" else b"NONE"
        elif attribute.name in ("coefficients", "scale"):
            attribute.floats[0] += 1
        else:
            continue
        return True
    if node.op_type == "LSTM":
        node.attribute.append(helper.make_attribute("clip", 0.05))
    return node.op_type == "LSTM"


def change_op(model, node, rng):
    known = node.op_type in OTHER_OP
    node.op_type = OTHER_OP.get(node.op_type, node.op_type)
    return known


def swap_inputs(model, node, rng):
    can_tell = node.op_type in ("Sub", "Div", "Concat", "Where") and len(set(node.input[-2:])) == 2
    if can_tell:
        node.input[-2:] = node.input[-2:][::-1]
    return can_tell


def change_integer(model, node, rng):
    """Give the node its own copy of an index, a size or a bound, with one added."""
    stored = {n.output[0]: n.attribute[0].t for n in nodes_of(model) if n.op_type == "Constant"}
    stored |= {tensor.name: tensor for tensor in model.graph.initializer}
    for at, name in enumerate(node.input):
        if name in stored and stored[name].data_type == 7 and node.op_type != "Loop":
            new = np.asarray(np.minimum(numpy_helper.to_array(stored[name]), 99) + 1)
            node.input[at] = "planted"
            model.graph.initializer.append(numpy_helper.from_array(new, "planted"))
            return True
    return False


FAULTS = {
    "weight": change_weight,
    "attribute": change_attribute,
    "op": change_op,
    "inputs": swap_inputs,
    "integer": change_integer,
}


def planted(model, kind, rng):
    """Copies of the model, each with a fault in another random node, and that node."""
    spare = copy_of(model)
    for at in rng.permutation(len(nodes_of(model))):
        if FAULTS[kind](spare, node := nodes_of(spare)[at], rng):
            del spare.graph.value_info[:]
            yield spare, node
            spare = copy_of(model)


def renamed(model, rng=None):
    """Every inner name changed. With `rng`, to one another's names, and the nodes reordered."""
    model = copy_of(model)
    graphs = list(all_graphs(model))
    kept = {"", *(value.name for value in (*model.graph.input, *model.graph.output))}
    inner = [name for node in nodes_of(model) for name in node.output]
    inner += [item.name for graph in graphs for item in (*graph.initializer, *graph.input)]
    inner = [name for name in dict.fromkeys(inner) if name not in kept]
    others = rng.permutation(inner).tolist() if rng else [f"t{at}" for at in range(len(inner))]
    names = dict(zip(inner, others, strict=True))
    for at, node in enumerate(nodes_of(model)):
        node.name = f"n{at}"
        del node.metadata_props[:]
        for operands in (node.input, node.output):
            operands[:] = [names.get(name, name) for name in operands]
    for graph in graphs:
        for item in (*graph.initializer, *graph.input, *graph.output, *graph.value_info):
            item.name = names.get(item.name, item.name)
    if rng:
        shuffled = [model.graph.node[at] for at in rng.permutation(len(model.graph.node))]
        model = copy_of(model)
        del model.graph.node[:]
        model.graph.node.extend(shuffled)
    return model
