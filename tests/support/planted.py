"""Plants the faults of a decoder in a real export. The tests and the benchmarks share these."""

import numpy as np
from onnx import helper, numpy_helper


def graphs_of(model):
    graphs = [model.graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return graphs


def attention_of(model, layer):
    return [node for node in model.graph.node if node.op_type == "GroupQueryAttention"][layer]


def swap_caches(model, layer):
    """Exchange the names of one layer's keys and values, as a slip in `output_names` does."""
    outputs = [o.name for o in model.graph.output if o.name.startswith(f"present.{layer}.")]
    other = {outputs[0]: outputs[1], outputs[1]: outputs[0]}
    for node in model.graph.node:
        node.input[:] = [other.get(name, name) for name in node.input]
        node.output[:] = [other.get(name, name) for name in node.output]


def shorten_rotary_tables(model, rows):
    for table in model.graph.initializer:
        if table.name in ("cos_cache", "sin_cache"):
            table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table)[:rows], table.name))


def set_window(model, size, layers):
    for layer in layers:
        attributes = attention_of(model, layer).attribute
        next(a for a in attributes if a.name == "local_window_size").i = size


def change_positions(model, op, number, branch=0):
    """Apply an op and a constant to the index of the position table, in one graph that has it."""
    lookups = [
        (graph, at, node)
        for graph in graphs_of(model)
        for at, node in enumerate(graph.node)
        if node.op_type == "Gather" and ("wpe" in node.name or "embed_positions" in node.name)
    ]
    graph, at, lookup = lookups[branch]
    graph.initializer.append(numpy_helper.from_array(np.array(number), "planted_number"))
    operands = [lookup.input[1], "planted_number"]
    lookup.input[1] = "planted_output"
    graph.node.insert(at, helper.make_node(op, operands, ["planted_output"], "planted"))
