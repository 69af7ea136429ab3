from collections import Counter

import pytest
from onnx import TensorProto, helper

import onnxscope
from onnxscope.inspector.structure import structure_of
from tests.support.models import EXPORTS, export_path, parse


def items_of(model):
    return structure_of(onnxscope.load(model))["items"]


def chain(names):
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"], n) for i, n in enumerate(names)]
    ends = [helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [1]) for i in (0, len(names))]
    return helper.make_model(helper.make_graph(nodes, "chain", ends[:1], ends[1:]))


def children(items, id):
    return [
        item["id"] for item in items if item["parent"] >= 0 and items[item["parent"]]["id"] == id
    ]


@pytest.mark.parametrize("name", EXPORTS)
def test_every_node_but_the_constants_appears_once(name):
    graph = onnxscope.load(export_path(name))

    drawn = [item["id"] for item in items_of(graph) if item["kind"] == "op"]

    assert sorted(drawn) == sorted(node.id for node in graph.walk() if not node.is_constant)


def test_repeated_layers_fold():
    layers = [f"/layers.{number}/{op}" for number in range(80) for op in "ab"]

    items = items_of(chain(["/embed/a", *layers, "/head/a"]))

    assert children(items, "/") == ["t0", "/embed/a", "layers.*/", "/head/a", "t162"]
    assert len(children(items, "layers.*/")) == 80


def test_interleaved_layers_do_not_fold_into_a_cycle():
    names = [f"/{kind}.{n}/{op}" for n in range(4) for kind in ("attn", "ffn") for op in "ab"]

    assert all(item["kind"] != "repeat" for item in items_of(chain(names)))


def test_a_graph_without_scopes_gets_groups_of_a_readable_size():
    items = items_of(chain([""] * 5000))

    assert max(Counter(item["parent"] for item in items).values()) <= 82
    assert len(children(items, "/")) > 3


def test_a_node_without_a_scope_joins_the_module_around_it():
    items = items_of(chain(["/a/x", "scripted", "/a/y", "between", "/b/x", "/b/y"]))

    assert children(items, "a/") == ["/a/x", "scripted", "/a/y"]
    assert "between" in children(items, "/")


def test_only_nodes_that_give_nothing_but_sizes_are_shape_arithmetic():
    model = parse("""(float[N, 4] x) => (float[N, 4] y) {
        [measure] s = Shape(x)
        [target] t = Identity(s)
        [reshape] r = Reshape(x, t)
        [count] n = Size(x)
        [cast] f = Cast<to = 1>(n)
        [scale] y = Div(r, f)
    }""")

    hidden = [item["id"] for item in items_of(model) if item.get("isShapeArithmetic")]

    assert hidden == ["measure", "target"]


def test_a_long_key_value_cache_folds():
    inputs = ", ".join(f'float[1] "past.{number}.key"' for number in range(12))
    operands = ", ".join(f'"past.{number}.key"' for number in range(12))

    items = items_of(parse(f"({inputs}) => (float[1] y) {{ y = Sum({operands}) }}"))

    assert len(children(items, "past.*/")) == 12


def test_an_operators_summary_is_one_sentence_without_markdown():
    model = parse("(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }")

    [op] = structure_of(onnxscope.load(model))["ops"]

    assert op["summary"] == "Matrix product that behaves like numpy.matmul."
