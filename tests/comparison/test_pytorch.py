"""A live module as the reference, with real exports from both of PyTorch's exporters."""

import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import onnxscope
from onnxscope.errors import OnnxscopeError
from tests.comparison.faults import change_weight
from tests.support.models import FIXTURES, export_inputs, export_path

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
FEEDS = {"image": np.random.default_rng(0).normal(size=(2, 3, 9, 9)).astype(np.float32)}


class Net(nn.Module):
    """It has a BatchNorm that the export folds away, an in-place op, and a module called twice."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.blocks = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(2))
        self.act, self.drop, self.fc = nn.GELU(), nn.Dropout(0.3), nn.Linear(8, 5)
        self.stem[1].running_mean.normal_()

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = self.act(x + block(x))
        return {"features": x, "logits": self.fc(self.drop(x.mean((2, 3))))}


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture(scope="module")
def exports(net, tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp(name) / "net.onnx" for name in ("torchscript", "dynamo")}
    for name, path in paths.items():
        example = (torch.tensor(FEEDS["image"]),)
        torch.onnx.export(net, example, path, input_names=["image"], dynamo=name == "dynamo")
    return paths


@pytest.fixture(params=["torchscript", "dynamo"])
def exported(request, exports):
    return exports[request.param]


def test_submodule_outputs_are_matched_to_scopes(net, exported):
    diff = onnxscope.compare(exported, net, FEEDS)
    assert diff.match and not diff.findings and len(diff.outputs) == 2
    paired = {found.reference for found in diff.tensors.values()}
    assert paired >= {"stem.1", "stem.2", "blocks.0", "blocks.1", "act", "output.logits"}


@pytest.mark.parametrize("name", ["stem.0", "blocks.0", "blocks.1"])
def test_a_changed_submodule_is_blamed(net, exported, name):
    changed = copy.deepcopy(net)
    changed.get_submodule(name).weight.data[0] *= 1.5
    diff = onnxscope.compare(exported, changed, FEEDS)
    convs = [node.id for node in diff.graph.nodes if node.op_type == "Conv"]
    expected = convs[["stem.0", "blocks.0", "blocks.1"].index(name)]
    assert diff.first_divergence.node == expected
    assert [blame.node for blame in diff.blame] == [expected]
    assert name == "stem.0" or f"{name}.weight" in diff.findings[0].cause


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_changed_linear_is_found_although_the_output_hides_it(dynamo, tmp_path):
    class Faint(nn.Sequential):
        def forward(self, x):
            return x + 1e-7 * super().forward(x)

    module, x = Faint(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).eval(), torch.randn(2, 3, 4)
    torch.onnx.export(module, (x,), tmp_path / "a.onnx", dynamo=dynamo)
    assert not onnxscope.compare(tmp_path / "a.onnx", module, x).changes
    module[0].weight.data = module[0].weight.data.T

    diff = onnxscope.compare(tmp_path / "a.onnx", module, x)

    assert not diff.match and all(found.match for found in diff.outputs.values())
    assert "transposed" in diff.findings[0].cause and "0.weight" in diff.findings[0].cause


def test_the_two_exports_match_each_other(exports):
    diff = onnxscope.compare(*exports.values(), FEEDS)
    assert diff.match and not diff.findings and diff.compared >= 9


@pytest.mark.parametrize("order", [("torchscript", "dynamo"), ("dynamo", "torchscript")])
def test_a_fault_is_found_against_the_other_exporters_model(exports, order):
    # The two multiply GELU's factors in another order, which is no fault.
    model, reference = (onnx.load(exports[name]) for name in order)
    node = [node for node in model.graph.node if node.op_type == "Conv"][1]
    assert change_weight(model, node, np.random.default_rng(0))
    diff = onnxscope.compare(model, reference, FEEDS)
    assert [blame.node for blame in diff.blame if blame.significant] == [node.name]


def test_the_module_is_left_as_it_was_found(net, exports):
    module = copy.deepcopy(net).train()
    module.fc.eval()
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    modes = [part.training for part in module.modules()]
    assert not onnxscope.compare(exports["torchscript"], module, FEEDS).match
    with pytest.raises(OnnxscopeError, match="Calling the Net failed"):
        onnxscope.compare(exports["torchscript"], module, FEEDS, reference_inputs=(torch.zeros(3),))
    assert [part.training for part in module.modules()] == modes
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.fixture
def encoder():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(d_model=32, nhead=4, dim_feedforward=64)
            self.encoder = nn.TransformerEncoder(layer, num_layers=1, enable_nested_tensor=False)

        def forward(self, x):
            return self.encoder(x)

    module = Encoder()
    state = np.load(FIXTURES / "models" / "transformer_encoder.state.npz")
    module.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return module


def test_training_mode_is_named_and_verified_in_eval_mode(encoder):
    model, feeds = export_path("transformer_encoder"), export_inputs("transformer_encoder")
    diff = onnxscope.compare(model, encoder, feeds)
    (finding,) = diff.findings
    assert not diff.match and diff.outputs["y"].mismatched > 215
    assert finding.message == "the PyTorch reference is in training mode, and the export is fine"
    assert finding.fix.verified and encoder.training
    assert onnxscope.compare(model, encoder.eval(), feeds).match


def test_training_mode_does_not_excuse_a_real_difference(encoder):
    encoder.encoder.layers[0].linear1.bias.data += 1
    feeds = export_inputs("transformer_encoder")
    finding = onnxscope.compare(export_path("transformer_encoder"), encoder, feeds).findings[0]
    assert finding.message == "the PyTorch reference is in training mode"
    assert not finding.fix.verified


def test_a_traced_module_is_compared_on_its_outputs(net, exports):
    traced = torch.jit.trace(net, torch.tensor(FEEDS["image"]), strict=False)
    diff = onnxscope.compare(exports["dynamo"], traced, FEEDS)
    assert diff.match and len(diff.outputs) == 2


def test_other_references_do_not_import_torch():
    model = export_path("lstm")
    script = (
        f"import sys, onnxscope; model = {str(model)!r};"
        f"assert onnxscope.compare(model, model, {str(model.with_suffix('.inputs.npz'))!r}).match;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


class Peaks(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.heat, self.keep = nn.Conv2d(3, 1, 3), keep

    def forward(self, x):
        heat = self.heat(x).sigmoid()
        return torch.cat([heat, heat.exp() * self.keep(heat)], 1)


def traced(module, path):
    torch.onnx.export(
        module.eval(), (torch.randn(2, 3, 9, 9),), path, input_names=["image"], dynamo=False
    )
    return path


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "keep",
    [
        lambda heat: torch.from_numpy(heat.detach().numpy() > 0.5).float(),
        lambda heat: torch.tensor(heat.tolist()),
        lambda heat: heat.data,
    ],
)
def test_a_value_that_tracing_stored_is_named(keep, tmp_path):
    module = Peaks(keep)

    [finding] = onnxscope.compare(traced(module, tmp_path / "m.onnx"), module, FEEDS).findings

    assert (finding.op_type, finding.sources[0].kind) == ("Mul", "constant")
    assert "Tracing" in finding.cause


def test_the_last_of_several_ops_between_submodules_is_not_blamed(tmp_path):
    module = Peaks(torch.cos)
    path, module.keep = traced(module, tmp_path / "m.onnx"), torch.sin

    [finding] = onnxscope.compare(path, module, FEEDS).findings

    assert not finding.sources and "/Cos" in dict(finding.details)["among"]
