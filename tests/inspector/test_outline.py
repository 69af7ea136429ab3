from collections import Counter
from random import Random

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


def edges_that_run_backward(items):
    """Each edge whose box at some level is listed after the box that it feeds."""
    chains = []
    for number, item in enumerate(items):
        chains.append([*(chains[item["parent"]] if number else ()), number])
    nodes = [(item, chain) for item, chain in zip(items, chains, strict=True) if "op" in item]
    makers = {tensor: chain for item, chain in nodes for tensor in item["writes"] if tensor >= 0}
    return [item["id"] for item, chain in nodes for t in item["reads"] if makers.get(t, []) > chain]


@pytest.mark.parametrize("name", EXPORTS)
def test_boxes_are_in_running_order_and_form_no_cycle(name):
    assert edges_that_run_backward(items_of(export_path(name))) == []


@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_scopes_makes_a_cycle(seed):
    random = Random(seed)
    scopes = ["", "/a", "/a_1", "/a/b", "/a/b_1", "/a/c", "/d.0", "/d.1", "/d.2", "/d.2/e"]
    model = chain([f"{random.choice(scopes)}/n{at}" for at in range(150)])
    for at, node in enumerate(model.graph.node):
        node.op_type = "Add"
        node.input[:] = [f"t{random.randint(max(0, at - 9), at)}" for _ in "ab"]
    if seed % 2:
        model.graph.node.reverse()

    items = items_of(model)

    assert edges_that_run_backward(items) == []
    assert sum(item["kind"] == "op" for item in items) == 150


def test_each_call_of_a_shared_layer_holds_its_own_nodes():
    items = items_of(export_path("albert_unsqueeze"))
    group = "albert/encoder/albert_layer_groups.0/"
    layer = f"{group}albert_layers.0"

    assert children(items, group) == [f"{layer}/", f"{layer}_1/"]
    assert children(items, f"{layer}_1/")[:2] == [f"{layer}/attention_1/", f"{layer}/ffn_1/"]
    assert f"{layer}/attention/query_1/" in children(items, f"{layer}/attention_1/")
    entries = {item["id"]: item.get("entry") for item in items}
    assert entries[f"{layer}/"] is None
    assert entries[f"{layer}_1/"].startswith(f"/{layer}/attention_1/")


def test_a_module_that_is_entered_again_under_one_name_gets_a_second_box():
    items = items_of(chain(["/a/w", "/a/x", "/b/x", "/b/y", "/a/y", "/a/z"]))

    modules = [(i["label"], i.get("entry")) for i in items[1:] if i["kind"] == "module"]

    assert modules == [("a", None), ("b", None), ("a (2)", "/a/y")]


def test_a_module_whose_weights_are_prepared_first_is_still_listed_in_its_turn():
    items = items_of(export_path("swin"))

    assert children(items, "encoder/layers.0/") == [
        f"encoder/layers.0/{part}/" for part in ("blocks.0", "blocks.1", "downsample")
    ]
