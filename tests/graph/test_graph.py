import networkx
import numpy as np
import onnx
import pytest
from onnx import helper

import onnxscope
from tests.support.models import EXPORTS, case_files, export_path, parse

BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    [double] t = Add(x, x)
    [choose] y = If(c) <
        then_branch = a () => (float[2] r) { [inner] r = Relu(t) },
        else_branch = b () => (float[2] r) { [inner] r = Neg(t) }>
}"""


@pytest.mark.parametrize("name", EXPORTS)
def test_every_edge_of_an_export_is_in_the_networkx_view(name):
    proto, graph = onnx.load(export_path(name)), onnxscope.load(export_path(name))
    maker = {output: at for at, node in enumerate(proto.graph.node) for output in node.output}

    assert [node.name for node in graph.nodes] == [node.name for node in proto.graph.node]
    assert graph.faults == ()
    assert networkx.is_frozen(graph.nx)
    for node, own in zip(proto.graph.node, graph.nodes, strict=True):
        for read in filter(None, node.input):
            assert own in graph.consumers(read)
            if read in maker:
                assert graph.nx.has_edge(graph.nodes[maker[read]].id, own.id)


def test_a_body_knows_its_parent_and_what_it_captures():
    graph = onnxscope.load(parse(BRANCHES))
    choose = graph.node("choose")
    body = choose.bodies["then_branch"]

    assert (body.parent, body.owner, body.captures) == (graph, choose, ("t",))
    assert [node.id for node in graph.ancestors("choose")] == ["double"]
    assert [node.id for node in graph.descendants("double")] == ["choose"]


def test_names_that_sibling_branches_share_get_distinct_ids():
    graph = onnxscope.load(parse(BRANCHES))

    assert [node.id for node in graph.consumers("t")] == [
        "choose/then_branch/inner",
        "choose/else_branch/inner",
    ]
    with pytest.raises(onnxscope.OnnxscopeError, match=r"Several tensors are named 'r'"):
        graph.tensor("r")


def test_unnamed_and_duplicate_nodes_get_stable_ids_that_spare_real_names():
    model = parse(
        "(float[1] x) => (float[1] d) { a = Relu(x) [n] b = Relu(a) [n] c = Relu(b) d = Relu(c) }"
    )
    model.graph.node[3].name = "Relu_0"

    ids = [[node.id for node in onnxscope.load(model).nodes] for _ in range(2)]

    assert ids[0] == ids[1] == ["Relu_0#2", "n", "n#2", "Relu_0"]


def test_a_function_is_one_graph_for_each_call():
    graph = onnxscope.load(case_files("bad_constant_in_a_function")[0])
    first, second = (node.bodies["function"] for node in graph.nodes if node.is_call)

    assert first.tensors.keys().isdisjoint(second.tensors)
    assert [tensor.bound_to for tensor in second.inputs] == list(second.owner.inputs)


def test_scopes_come_from_names_or_from_dynamo_metadata():
    bert, llama = (
        onnxscope.load(export_path(name)) for name in ("bert_swapped_inputs", "llama_dynamo")
    )
    softmax = next(node for node in llama.nodes if node.op_type == "Softmax")

    assert bert.node("/embeddings/word_embeddings/Gather").scope == (
        "embeddings",
        "word_embeddings",
    )
    assert softmax.scope == ("model", "layers.0", "self_attn")
    assert softmax.source_line.file.endswith("modeling_llama.py")


def test_an_unsorted_graph_is_put_in_running_order():
    graph = onnxscope.load(parse("(float[1] x) => (float[1] y) { [b] y = Neg(t) [a] t = Relu(x) }"))

    assert [node.id for node in graph.nodes] == ["a", "b"]
    assert graph.faults == ()


@pytest.mark.parametrize(
    ("nodes", "kind"),
    [
        ("[a] t = Add(x, y) [b] y = Neg(t)", "cycle"),
        ("[a] y = Add(x, y)", "cycle"),
        ("[a] y = Add(x, nowhere)", "dangling"),
        ("[b] y = Relu(x) [a] y = Neg(x)", "two_producers"),
    ],
)
def test_a_broken_graph_opens_and_lists_its_fault(nodes, kind):
    graph = onnxscope.load(parse(f"(float[1] x) => (float[1] y) {{ {nodes} }}"))

    assert [(fault.kind, fault.node) for fault in graph.faults] == [(kind, "a")]
    assert graph.nx.number_of_nodes() == len(graph.nodes)


def test_an_unknown_op_and_an_unknown_dtype_open():
    model = parse("(float[1] x) => (float[1] y) { y = my.Foo(x, w) }", domains=["my"], w=np.ones(1))
    model.graph.initializer[0].data_type = 999
    graph = onnxscope.load(model)

    assert graph.nodes[0].input_names == ("input[0]", "input[1]")
    assert graph.tensor("w").declared.dtype is None


def chain_of_functions(length, calls):
    def calling(number):
        steps = [
            helper.make_node(f"F{number}", [f"v{i}"], [f"v{i + 1}"], domain="f")
            for i in range(calls)
        ]
        return [*steps, helper.make_node("Identity", [f"v{calls}"], ["out"])]

    model = parse("(float[1] x) => (float[1] y) { y = f.F0(x) }", domains=["f"])
    for n in range(length):
        model.functions.append(
            helper.make_function("f", f"F{n}", ["v0"], ["out"], calling(n + 1), model.opset_import)
        )
    return model


@pytest.mark.parametrize(
    ("length", "calls", "limit"), [(40, 2, "1,000,000 nodes"), (500, 1, "64 deep")]
)
def test_functions_that_expand_past_the_limits_are_refused(length, calls, limit):
    with pytest.raises(onnxscope.OnnxscopeError, match=limit):
        onnxscope.load(chain_of_functions(length, calls))


def test_a_recursive_function_is_a_fault():
    model = chain_of_functions(1, 1)
    model.functions[0].node[0].op_type = "F0"

    assert [fault.kind for fault in onnxscope.load(model).faults] == ["recursive_function"]


def test_a_graph_is_immutable_and_apart_from_the_callers_proto():
    model = parse("(float[1] x) => (float[1] y) { y = Add(x, w) }", w=np.ones(1, "float32"))
    graph = onnxscope.load(model)
    model.graph.initializer[0].raw_data = np.zeros(1, "float32").tobytes()

    assert graph.tensor("w").value() == 1
    with pytest.raises(AttributeError):
        graph.nodes = ()


def test_a_mistyped_name_gets_near_matches():
    with pytest.raises(KeyError, match="Did you mean 'input_ids'"):
        onnxscope.load(export_path("gpt2")).tensor("input_id")
