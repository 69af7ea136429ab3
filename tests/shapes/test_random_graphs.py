"""Seeded random chains of ops, inferred once and then run at many sizes."""

import random

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxscope
from onnxscope.shapes import trace_dims
from tests.shapes.judge import mistakes

END = 2**63 - 1


class Chain:
    """Every link takes a tensor of rank 3, and gives another."""

    def __init__(self, seed):
        self.random, self.nodes, self.stored = random.Random(seed), [], []
        self.tensors = ["x"]
        links = [getattr(self, name) for name in dir(self) if name.startswith("link_")]
        for _ in range(self.random.randint(1, 4)):
            self.tensors.append(self.random.choice(links)(self.tensors[-1]))

    def model(self):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["a", "b", "c"])
        outputs = [helper.make_empty_tensor_value_info(n.output[0]) for n in self.nodes]
        graph = helper.make_graph(self.nodes, "chain", [x], outputs, self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        made = [f"{op_type}{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, made, **attributes))
        return self.random.choice(made)

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.stored.append(numpy_helper.from_array(array, f"stored{len(self.stored)}"))
        return self.stored[-1].name

    def pick(self, *options):
        return self.random.choice(options)

    def dim(self, tensor, axis):
        return self.op("Gather", self.op("Shape", tensor), [axis])

    def number(self, depth=2):
        """A vector of one integer, of any sign, computed from sizes."""
        if not depth or self.random.random() < 0.25:
            if self.random.random() < 0.3:
                return self.constant([self.random.randint(-5, 7)])
            return self.dim(self.random.choice(self.tensors), self.pick(0, 1, 2, -1))
        left = self.number(depth - 1)
        match self.pick("Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Neg", "Where", "float"):
            case "Div" | "Mod" as op:
                return self.op(op, left, self.pick([2], [3], [4], [-2], self.dim("x", 1)))
            case "Neg":
                return self.op(self.pick("Neg", "Abs"), left)
            case "Where":
                compare = self.pick("Less", "Equal", "GreaterOrEqual")
                test = self.op(compare, left, self.number(0))
                return self.op("Where", test, self.number(0), self.number(0))
            case "float":
                real = self.op("Cast", left, to=TensorProto.FLOAT)
                real = self.op(self.pick("Mul", "Div"), real, [self.pick(0.5, 1.5, 2.0, 3.0)])
                real = self.op(self.pick("Floor", "Ceil", "Round", "Identity"), real)
                return self.op("Cast", real, to=TensorProto.INT64)
            case op:
                return self.op(op, left, self.number(depth - 1))

    def link_slice(self, x):
        start, end = (self.pick(self.number(), [0], [1], [-1], [END], [-END]) for _ in range(2))
        return self.op(
            "Slice", x, start, end, [self.pick(0, 1, -1)], [self.pick(1, 1, 2, 3, -1, -2)]
        )

    def link_pad(self, x):
        after = self.op("Mod", self.number(), [self.pick(2, 4, 7)])
        return self.op("Pad", x, self.op("Concat", [0, 0, self.pick(0, 1), 0, 0], after, axis=0))

    def link_conv(self, x):
        x = self.op("ReduceMean", x, [1])
        weight = np.ones((2, 1, self.pick(1, 2, 3, 5)), np.float32)
        padding = self.pick(
            {"auto_pad": "SAME_UPPER"}, {"pads": [self.pick(0, 1), self.pick(0, 2)]}
        )
        dilations = [1 if "auto_pad" in padding else self.pick(1, 2)]
        op = self.pick("Conv", "ConvTranspose")
        weight = weight if op == "Conv" else weight.transpose(1, 0, 2)
        return self.op(op, x, weight, strides=[self.pick(1, 2, 3)], dilations=dilations, **padding)

    def link_pool(self, x):
        padding = self.pick(
            {"auto_pad": "SAME_LOWER"}, {"pads": [self.pick(0, 1), self.pick(0, 1)]}
        )
        geometry = {"kernel_shape": [self.pick(2, 3)], "strides": [self.pick(1, 2, 3)]}
        op = self.pick("MaxPool", "AveragePool")
        return self.op(op, x, ceil_mode=self.pick(0, 1), **geometry, **padding)

    def link_reshape(self, x):
        parts = [self.pick(self.dim(x, 0), [0], [1]), self.pick([2], [3], self.dim(x, 2)), [-1]]
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0))

    def link_resize(self, x):
        return self.op("Resize", x, "", [1.0, 1.0, self.pick(0.5, 2.0, 1.5, 1 / 3, 0.25)])

    def link_split(self, x):
        return self.op("Split", x, outputs=3, num_outputs=3, axis=self.pick(1, 2))

    def link_transpose(self, x):
        return self.op("Transpose", x, perm=self.random.sample(range(3), 3))

    def link_join(self, x):
        other = self.random.choice(self.tensors)
        return self.op("Concat", x, other, axis=2) if self.pick(0, 1) else self.op("Add", x, other)

    def link_range(self, x):
        start, limit = (self.op("Squeeze", self.number()) for _ in range(2))
        numbers = self.op("Range", start, limit, self.pick(1, 2, -1))
        row = self.op("Cast", numbers, to=TensorProto.FLOAT)
        return self.op("Mul", self.op("ReduceSum", x, [2]), row)

    def link_expand(self, x):
        size = self.op("Abs", self.number())
        return self.op(self.pick("Expand", "Tile"), x, self.op("Concat", [1, 1], size, axis=0))


def check_chain(seed):
    """How many runs were compared."""
    model = Chain(seed).model()
    shapes = onnxscope.infer_shapes(model)
    settings = ort.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    del model.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    try:
        session = ort.InferenceSession(model.SerializeToString(), settings)
    except Exception:  # Some chains fail at every size.
        return 0
    compared, sizes = 0, np.random.default_rng(seed)
    for _ in range(12):
        x = np.ones(sizes.integers(1, (4, 8, 30)), np.float32)
        try:
            arrays = {"x": x, **dict(zip(names, session.run(names, {"x": x}), strict=True))}
        except Exception:
            continue
        if any(is_degenerate(node, arrays) for node in model.graph.node):
            continue
        assert mistakes(shapes, arrays) == [], f"seed {seed}"
        traced = trace_dims(shapes.graph, {"x": x})
        assert {name: traced.facts[name].shape for name in arrays} == {
            name: array.shape for name, array in arrays.items()
        }, f"seed {seed}"
        compared += 1
    return compared


def is_degenerate(node, arrays):
    """onnxruntime accepts some operands that ONNX gives no meaning: empty, or short of a window."""
    operands = [arrays[name] for name in node.input if name in arrays]
    if node.op_type.endswith("Pool"):
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if operands[0].shape[2] + sum(given.get("pads", [9])) < given["kernel_shape"][0]:
            return True
    is_forgiving = node.op_type.endswith(("Concat", "Reshape", "Pool", "Conv", "Transpose"))
    return is_forgiving and any(operand.size == 0 for operand in operands)


@pytest.mark.parametrize("batch", range(3))
def test_inference_agrees_with_every_run(batch):
    assert sum(check_chain(seed) for seed in range(100 * batch, 100 * batch + 100)) > 400
