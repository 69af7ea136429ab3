"""Real exports in which tracing baked sizes into every layer."""

import io
import warnings

import onnx
import torch
from torch import nn

WIDTH, HEADS = 32, 4


class Attention(nn.Module):
    """`int()` is what turns a traced size into a constant."""

    def __init__(self, style):
        super().__init__()
        self.style = style
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        batch, length = int(x.shape[0]), int(x.shape[1])
        if self.style == "absorbing":
            length = -1
        heads = self.qkv(x).reshape(batch, length, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        if self.style == "merged":
            heads = heads.reshape(3, batch * HEADS, length, WIDTH // HEADS)
        mixed = (heads[0] @ heads[1].transpose(-1, -2)).softmax(-1) @ heads[2]
        if self.style == "merged":
            rows = mixed.reshape(batch, HEADS, length, -1).transpose(1, 2).reshape(-1, WIDTH)
            return x + self.out(rows).reshape(batch, length, WIDTH)
        width = -1 if self.style == "open width" else WIDTH
        return x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))


def transformer(style, layers=3):
    torch.manual_seed(0)
    if style == "builtin":
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 64, batch_first=True)
        return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).eval()
    return nn.Sequential(*(Attention(style) for _ in range(layers))).eval()


def exported(module, x, input_axes=None, output_axes=None):
    """A traced export from `x` to `y`, with these dynamic axes."""
    file, axes = io.BytesIO(), {"x": input_axes, "y": output_axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (x,),
            file,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={name: given for name, given in axes.items() if given},
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def traced(module, batch, length, *, dynamic=True):
    """Without `dynamic`, the axes are only renamed afterward, as users do to a static export."""
    axes = {0: "batch", 1: "sequence"}
    model = exported(module, torch.randn(batch, length, WIDTH), *[axes] * 2 * dynamic)
    for axis, name in axes.items():
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    return model
