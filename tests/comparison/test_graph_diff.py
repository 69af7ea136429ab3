from collections import Counter

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.comparison.diff.graph_diff import diff_graphs
from onnxscope.runtime import Options
from onnxscope.runtime.ort.optimizers import optimized_graph
from tests.comparison import conversions
from tests.support import downloads
from tests.support.models import EXPORTS, export_path, parse

SIGNATURE = "(float[N, 4] x) => (float[N, 4] y)"


def diff(new, old, **options):
    return diff_graphs(onnxscope.load(new), onnxscope.load(old), **options)


def ops(nodes):
    return [node.op_type for node in nodes]


def renumbered(model):
    """Each node and tensor takes the name of the next, as after an insertion in an export."""
    nodes, ends = model.graph.node, {output.name for output in model.graph.output}
    tensors = [name for node in nodes for name in node.output if name and name not in ends]
    names = dict(zip(tensors, [*tensors[1:], tensors[0]], strict=True))
    for node, name in zip(nodes, [*(node.name for node in nodes[1:]), "last"], strict=True):
        node.name = name
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del model.graph.value_info[:]
    return model


@pytest.mark.parametrize("name", EXPORTS)
def test_a_model_does_not_differ_from_itself_under_other_names(name):
    model = onnx.load(export_path(name))

    found = diff(model if name == "scripted_loop" else renumbered(model), export_path(name))

    assert (found.added, found.removed, found.changed, found.ends) == ((), (), {}, ())


def test_an_inserted_node_marks_only_itself():
    old = parse(f"{SIGNATURE} {{ t1 = Relu(x) t2 = Neg(t1) t3 = Abs(t2) y = Add(t3, t1) }}")
    new = parse(
        f"{SIGNATURE} {{ t1 = Relu(x) t2 = Exp(t1) t3 = Neg(t2) t4 = Abs(t3) y = Add(t4, t1) }}"
    )

    forwards, backwards = diff(new, old), diff(old, new)

    assert (ops(forwards.added), forwards.removed, forwards.changed) == (["Exp"], (), {})
    assert (backwards.added, ops(backwards.removed), backwards.changed) == ((), ["Exp"], {})


def test_each_kind_of_change_is_put_in_words():
    old = "{ a = LeakyRelu<alpha = 0.5>(x) b = Mul(a, w) c = Tanh(b) d = Abs(c) y = Sub(d, a) }"
    new = "{ a = LeakyRelu<alpha = 0.25>(x) b = Mul(a, w) c = Erf(b) d = Abs(c) y = Sub(d, b) }"

    found = diff(parse(SIGNATURE + new, w=np.float32(3)), parse(SIGNATURE + old, w=np.float32(2)))

    assert list(found.changed.values()) == [
        ("alpha is 0.25, and was 0.5",),
        ("w is 3.0, and was 2.0",),
        ("the op is Erf, and was Tanh",),
        ("B is b, and was a",),
    ]


def test_hidden_weights_are_not_spelled_out():
    new, old = (parse(f"{SIGNATURE} {{ y = Mul(x, w) }}", w=np.float32(w)) for w in (3, 2))

    assert list(diff(new, old, format_values=False).changed.values()) == [("w has other values",)]


def test_a_change_inside_a_body_is_found():
    model = onnx.load(export_path("scripted_loop"))
    loop = next(node for node in model.graph.node if node.op_type == "Loop")
    inner = next(node for node in loop.attribute[0].g.node if node.op_type == "Greater")
    inner.op_type = "Less"

    found = diff(model, export_path("scripted_loop"))

    assert [node.name for node in found.changed] == [inner.name]


def test_quantizing_replaces_each_matmul_and_keeps_the_rest():
    model = onnx.load(export_path("bert_unbound_dim"))

    found = diff(conversions.dynamic_int8(model), model)

    assert set(ops(found.removed)) <= {"MatMul", "Gemm", "Gather"}
    replaced = [group for group in found.replacements if ops(group.old) == ["MatMul"]]
    assert len(replaced) == ops(found.removed).count("MatMul") > 0
    assert {group.lead.op_type for group in replaced} == {"MatMulInteger"}


def fusions(path):
    graph = onnxscope.load(path)
    return diff_graphs(optimized_graph(graph, Options(optimization="all")), graph, optimized=True)


def test_a_fused_node_lists_the_nodes_that_it_stands_for():
    found = fusions(export_path("bert_unbound_dim"))

    norms = [group for group in found.replacements if group.lead.op_type == "LayerNormalization"]
    assert norms
    for group in norms:
        assert Counter(ops(group.old)) >= Counter(ReduceMean=2, Sub=1, Pow=1, Sqrt=1, Div=1)
        assert len({node.scope for node in group.old}) == 1


@pytest.mark.parametrize("name", ["unet", "gpt2", "lstm", "llama_dynamo"])
def test_no_node_that_does_real_work_goes_unexplained(name):
    found = fusions(export_path(name))

    explained = found.folded | {node for group in found.replacements for node in group.old}
    lost = {node.op_type for node in found.removed if node not in explained}
    assert lost.isdisjoint({"Conv", "MatMul", "Gemm", "Relu", "Softmax", "Tanh", "Sigmoid", "Pow"})


@pytest.mark.network
def test_minilm_is_fused_into_far_fewer_nodes():
    found = fusions(downloads.full_size_path("minilm"))

    assert len(found.old.nodes) == 637
    assert len(found.new.nodes) < 250
    leads = Counter(group.lead.op_type for group in found.replacements)
    assert leads["LayerNormalization"] + leads["SkipLayerNormalization"] == 13
