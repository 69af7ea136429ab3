"""Models that are large in one way: in weights, in one tensor, in trees, in inputs or in steps."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 2048
_LAYER_BYTES = 4 * WIDTH * WIDTH


def heavy(folder: Path, size: float) -> tuple[Path, Path]:
    """Layers of MatMul and Tanh with `size` bytes of external weights, and their inputs."""
    path, count = folder / "heavy.onnx", round(size / _LAYER_BYTES)
    random = np.random.default_rng(0)
    matrix = random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    nodes, weights = [], []
    with (folder / "heavy.data").open("wb") as data:
        for i in range(count):
            weight = TensorProto(name=f"w{i}", dims=matrix.shape, data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "heavy.data", "offset": data.tell(), "length": _LAYER_BYTES}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            data.write(np.roll(matrix, i, 0).data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"m{i}"], f"product{i}"))
            nodes.append(helper.make_node("Tanh", [f"m{i}"], [f"t{i + 1}"], f"tanh{i}"))
    ends = [[_floats(name, "batch", WIDTH)] for name in ("t0", f"t{count}")]
    _save(helper.make_graph(nodes, "heavy", *ends, weights), path)
    return path, _inputs(path, t0=random.standard_normal((8, WIDTH), np.float32))


def failing_on_large_tensor(folder: Path, size: float, *, computed: bool) -> tuple[Path, Path]:
    """A Reshape that fails on an input of `size` bytes, or on a tensor `computed` from it."""
    path = folder / "large_tensor.onnx"
    nodes = [helper.make_node("Relu", ["x"], ["a"])] if computed else []
    nodes.append(helper.make_node("Reshape", ["a" if computed else "x", "shape"], ["y"]))
    shape = numpy_helper.from_array(np.array([7, 1000]), "shape")
    ends = [_floats("x", "n", 1000)], [_floats("y", 7, 1000)]
    _save(helper.make_graph(nodes, "large_tensor", *ends, [shape]), path)
    x = np.random.default_rng(0).standard_normal((int(size) // 4000, 1000), np.float32)
    return path, _inputs(path, x=x)


def forest(folder: Path, trees: int) -> Path:
    """A TreeEnsembleRegressor with trees of 255 nodes, which take about 10 kB each."""
    path, ids = folder / f"forest{trees}.onnx", np.tile(np.arange(255), trees)
    owners, is_leaf = np.repeat(np.arange(trees), 255), ids >= 127
    values = np.random.default_rng(0).random(ids.size)
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=owners.tolist(),
        nodes_nodeids=ids.tolist(),
        nodes_featureids=(ids % 10).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=values.tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * ids + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * ids + 2).tolist(),
        target_treeids=owners[is_leaf].tolist(),
        target_nodeids=ids[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=values[is_leaf].tolist(),
    )
    _save(
        helper.make_graph([node], "forest", [_floats("x", "n", 10)], [_floats("y", "n", 1)]), path
    )
    return path


def many_inputs(folder: Path, count: int) -> tuple[Path, Path]:
    """A healthy model that joins `count` columns, as one for a table does. No dim has a name."""
    path, names = folder / f"columns{count}.onnx", [f"x{i}" for i in range(count)]
    nodes = [helper.make_node("Relu", [name], [f"r{name}"]) for name in names]
    nodes.append(helper.make_node("Concat", [f"r{name}" for name in names], ["y"], axis=1))
    inputs = [_floats(name, None, 1) for name in names]
    _save(helper.make_graph(nodes, "columns", inputs, [_floats("y", None, count)]), path)
    return path, _inputs(path, **{name: np.ones((3, 1), np.float32) for name in names})


def long_loop(folder: Path, iterations: int) -> tuple[Path, Path]:
    """A small recurrent cell in a Loop."""
    path = folder / f"loop{iterations}.onnx"
    graph = onnx.parser.parse_graph(
        """loop (int64 n, float[1, 16] x) => (float[1, 16] y) {
            y = Loop(n, , x) <body = body (int64 i, bool go, float[1, 16] h)
                    => (bool again, float[1, 16] next) {
                again = Identity(go)
                product = MatMul(h, w)
                total = Add(product, x)
                next = Tanh(total)
            }>
        }"""
    )
    weight = np.random.default_rng(0).standard_normal((16, 16), np.float32) / 8
    graph.initializer.append(numpy_helper.from_array(weight, "w"))
    _save(graph, path)
    return path, _inputs(path, n=np.array(iterations), x=np.ones((1, 16), np.float32))


def _floats(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _save(graph: onnx.GraphProto, path: Path) -> None:
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    path.write_bytes(model.SerializeToString())


def _inputs(model: Path, **arrays: np.ndarray) -> Path:
    np.savez(model.with_suffix(".npz"), **arrays)
    return model.with_suffix(".npz")
