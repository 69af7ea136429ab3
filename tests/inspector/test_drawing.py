"""The drawing has the graph's edges, and lights what the graph's own traversal reaches."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import onnxscope
from onnxscope.graph.analysis import downstream, upstream
from onnxscope.inspector.packing import WEB
from onnxscope.inspector.structure import structure_of
from tests.support.models import EXPORTS, case_files, export_path, parse

SWAPPING_LOOP = """(int64 n, bool go, float[1] a, float[1] b) => (float[1] y, float[1] z) {
    y, z = Loop(n, go, a, b) <body = body (int64 i, bool c, float[1] p, float[1] q)
        => (bool again, float[1] next_p, float[1] next_q) {
        again = Identity(c)
        next_p = Neg(q)
        next_q = Abs(q)
        seen = Relu(p)
    }>
}"""


def drawn(graph, starts=()):
    if shutil.which("node") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node.js is not installed.")
    edges = [
        (tensor.producer and tensor.producer.id, tensor.id, node.id)
        for node in graph.walk()
        for tensor in map(graph.tensor, filter(None, node.inputs))
        if tensor.kind in ("input", "computed")
    ]
    assert edges
    given = json.dumps({"structure": structure_of(graph), "edges": edges, "starts": list(starts)})
    command = ["node", Path(__file__).with_name("drawing.mjs"), WEB]
    return json.loads(subprocess.check_output(command, input=given, text=True))


@pytest.mark.parametrize("name", EXPORTS)
def test_every_edge_is_drawn_however_far_the_boxes_are_opened(name):
    assert drawn(onnxscope.load(export_path(name)))["missing"] == []


@pytest.mark.parametrize(
    "model",
    [
        parse(SWAPPING_LOOP),
        export_path("scripted_loop"),
        case_files("bad_constant_in_a_function")[0],
    ],
    ids=["swapping loop", "scripted loop", "function"],
)
def test_upstream_and_downstream_go_into_and_around_subgraphs(model):
    graph = onnxscope.load(model)
    starts = list(graph.all_tensors)

    found = drawn(graph, starts)

    assert found["missing"] == []
    for walk in (upstream, downstream):
        wanted = [set(walk(graph, [id])) for id in starts]
        assert list(map(set, found[walk.__name__])) == wanted


def test_upstream_has_what_an_earlier_iteration_carried_in():
    graph = onnxscope.load(parse(SWAPPING_LOOP))
    [seen] = (id for id in graph.all_tensors if id.endswith("seen"))

    [found] = drawn(graph, [seen])["upstream"]

    assert {"a", "b"} <= set(found)
