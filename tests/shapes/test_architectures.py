"""Models that are exported here, with both of PyTorch's exporters."""

import pytest

from tests.shapes.judge import assert_resolved

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
functional = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXT = {1: "length"}, [(2, 9), (1, 1), (3, 20)]
AUDIO = {1: "samples"}, [(2, 400), (1, 333), (3, 1001)]
IMAGE = {2: "height", 3: "width"}, [(2, 3, 64, 96), (1, 3, 75, 51), (3, 3, 32, 32)]
ARCHITECTURES = {
    "DebertaV2": (TEXT, {"vocab_size": 9, "relative_attention": True, "pos_att_type": ["c2p"]}),
    "ConvBert": (TEXT, {"vocab_size": 9, "embedding_size": 8}),
    "Wav2Vec2": (
        AUDIO,
        {
            "conv_dim": (4, 4, 4),
            "conv_stride": (5, 2, 2),
            "conv_kernel": (10, 3, 2),
            "num_conv_pos_embedding_groups": 2,
        },
    ),
    "Dinov2": (IMAGE, {"image_size": 32, "patch_size": 8}),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def resolved(module, kind, path, *, dynamo=False, **options):
    axes, sizes = {0: "batch", **kind[0]}, kind[1]
    samples = [torch.ones(size, dtype=torch.long if kind[0] is TEXT[0] else None) for size in sizes]
    dynamic = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    torch.onnx.export(
        module.eval(), (samples[0],), path, input_names=["x"], dynamo=dynamo, **dynamic, **options
    )
    return assert_resolved(path, *({"x": sample.numpy()} for sample in samples))


@pytest.mark.parametrize(
    ("name", "dynamo"), [*((name, False) for name in ARCHITECTURES), ("Dinov2", True)]
)
def test_transformers_are_resolved(name, dynamo, tmp_path):
    kind, settings = ARCHITECTURES[name]
    config = getattr(transformers, f"{name}Config")(**SMALL, **settings)
    module = FirstOutput(getattr(transformers, f"{name}Model")(config))

    shapes = resolved(module, kind, tmp_path / "model.onnx", dynamo=dynamo)

    assert {symbol.origin for symbol in shapes.symbols.values()} == {"input"}


class Vision(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(3, 4, 3, 2, 1)
        self.up = torch.nn.ConvTranspose2d(4, 4, 3, 2, 1, 1)

    def forward(self, x):
        y = self.down(x)
        striped = y.clone()
        striped[:, :, 1:-1, ::2] = 0
        return (
            *y.chunk(3, 3),
            striped,
            self.up(y),
            functional.interpolate(y, scale_factor=1.5),
            functional.interpolate(y, scale_factor=0.5, recompute_scale_factor=True),
            functional.unfold(y, 3, padding=1, stride=2),
            functional.max_pool2d(y, 3, 2, ceil_mode=True),
            functional.pixel_shuffle(y, 2),
            y.roll(2, 3).flip(2).repeat_interleave(2, 2),
            y[y > 0],
        )


class Scripted(torch.nn.Module):
    def forward(self, x):
        sums = [part.sum(1) for part in x.split(64, 1)]
        y = torch.stack(sums, 1)
        if x.size(1) > 350:
            y = y[:, 1:]
        while x.size(1) > 100:
            x = x[:, ::2]
        return y, x + 1


@pytest.mark.parametrize(
    ("make", "kind"), [(Vision, IMAGE), (lambda: torch.jit.script(Scripted()), AUDIO)]
)
def test_tensor_arithmetic_and_scripted_control_flow_are_resolved(make, kind, tmp_path):
    assert resolved(make(), kind, tmp_path / "model.onnx").prepare().verified


def test_modules_exported_as_functions_are_resolved_and_inlined(tmp_path):
    layers = torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Conv2d(4, 4, 5, 3), torch.nn.Flatten(2)
    options = {"export_modules_as_functions": True, "opset_version": 17}

    shapes = resolved(torch.nn.Sequential(*layers), IMAGE, tmp_path / "model.onnx", **options)

    assert any(node.is_call for node in shapes.graph.nodes)
    assert not any(node.bodies for node in shapes.prepare().graph.nodes)


class Baking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(9, 8)

    def forward(self, x):
        y = self.embed(x)
        return y.view(y.size(0), int(y.size(1)), 2, 4)  # `int` bakes the length in.


def test_a_length_that_the_trace_baked_in_is_reported_as_frozen(tmp_path):
    only_the_traced_length = TEXT[0], [(2, 9), (3, 9)]
    path = tmp_path / "model.onnx"

    shapes = resolved(Baking(), only_the_traced_length, path)

    [frozen] = [finding for finding in shapes.findings if finding.kind == "frozen_dim"]
    assert (shapes.limits["length"].frozen, shapes.limits["batch"].frozen) == (9, None)
    assert frozen.op_type == "Reshape"
    assert (frozen.sources[0].kind, frozen.sources[0].value) == ("constant", 9)
