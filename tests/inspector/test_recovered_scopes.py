"""Modules from weights' names and prefixes. A real export's own scopes are the right answer."""

import io
import re

import onnx
import pytest
import torch

import onnxscope
from onnxscope.inspector.structure import structure_of
from tests.inspector.test_outline import chain, children, items_of
from tests.support.models import export_path


def without_scopes(model):
    """The model with its nodes named as PyTorch named them before 1.13, and their former names."""
    names = {}
    for at, node in enumerate(model.graph.node):
        names[f"{node.op_type}_{at}"], node.name = node.name, f"{node.op_type}_{at}"
    return model, names


def places(model):
    """For each node that is drawn at first, the ids of the modules around it."""
    items = structure_of(onnxscope.load(model))["items"]

    def around(item):
        parent = items[item["parent"]]
        return [*around(parent), parent["id"]] if item["parent"] > 0 else []

    shown = (item for item in items if item["kind"] == "op" and not item.get("isShapeArithmetic"))
    return {item["id"]: around(item) for item in shown}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(4)
        self.up, self.down = torch.nn.Linear(4, 8), torch.nn.Linear(8, 4, bias=False)
        for parameter in self.parameters():  # The exporter would merge equal ones.
            torch.nn.init.normal_(parameter)

    def forward(self, x):
        return (x + self.down(self.up(self.norm(x)).sigmoid())).relu()


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.h = torch.nn.ModuleList(Block() for _ in range(3))
        self.head = torch.nn.Linear(4, 2)

    def forward(self, x):
        for block in self.h:
            x = block(x)
        return self.head(x.mean(1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_export_gets_the_modules_that_a_new_one_records():
    file = io.BytesIO()
    torch.onnx.export(Network().eval(), torch.ones(1, 3, 4), file, dynamo=False, opset_version=13)
    recorded = places(onnx.load_from_string(file.getvalue()))
    old, names = without_scopes(onnx.load_from_string(file.getvalue()))

    assert {names[id]: modules for id, modules in places(old).items()} == recorded
    assert "h.*/" in children(items_of(old), "/")


@pytest.mark.parametrize("export", ["bert_swapped_inputs", "gpt2", "swin"])
def test_each_node_of_a_transformer_lands_in_its_own_layer(export):
    model = onnx.load(export_path(export))
    recorded = places(model)
    old, names = without_scopes(model)

    def layers(modules):
        return [m for m in modules if re.search(r"(layers?|h)\.\d+/(#\d+)?$", m)]

    found = {names[id]: layers(modules) for id, modules in places(old).items()}

    assert any(found.values())
    wrong = {name: found[name] for name in found if found[name] != layers(recorded[name])}
    # Nothing ties Swin's last product, which has no bias and no sum after it, to its stage.
    assert wrong in ({}, {"/encoder/layers.0/downsample/reduction/MatMul": []})


@pytest.mark.parametrize("form", ["{}", "model/{}/Conv2D"])
def test_keras_prefixes_become_a_stack_of_blocks(form):
    layers = [f"block_{n}_{part}" for n in (1, 2, 10) for part in ("expand", "expand_BN", "add")]

    items = items_of(chain([form.format(name) for name in ["Conv1", *layers, "out_relu"]]))

    [stack] = [item["id"] for item in items if item["kind"] == "repeat"]
    blocks = children(items, stack)
    assert [id.split("/")[-2] for id in blocks] == ["block_1", "block_2", "block_10"]
    assert children(items, blocks[0]) == [form.format(name) for name in layers[:3]]
    # No scope picks a recovered module out, so a breakpoint is set at its first node.
    block = next(item for item in items if item["id"] == blocks[0])
    assert block["isRecovered"] and block["entry"] == form.format(layers[0])


@pytest.mark.parametrize(
    "names",
    [
        [f"{op}_{n}" for n in range(3) for op in ("Conv", "conv2d", "node_add")],
        [f"Relu_{n}_{part}" for n in range(3) for part in ("input_cast0", "output_cast0")],
        [f"conv{n}_{m}" for n in range(3) for m in range(2)],
        [f"resnet18_{part}" for part in ("stem", "body", "head")],
    ],
)
def test_numbers_alone_make_no_modules(names):
    assert [item["id"] for item in items_of(chain(names)) if item["kind"] == "module"] == ["/"]
