import numpy as np
import pytest

import onnxscope
from tests.support.models import parse

RANDOM = np.random.default_rng(0)


def shared(tmp_path, op, kernel, x):
    dtype = {"float32": "float", "float16": "float16"}[x.dtype.name]
    nodes = f"a = {op}(x, kernel) b = Relu(a) y = Sigmoid(b)"
    model = parse(
        f"({dtype}[N, C, H, W] x) => ({dtype}[N, M, I, J] y) {{ {nodes} }}", kernel=kernel
    )
    path = onnxscope.save(onnxscope.run(model, {"x": x}), tmp_path / "s.onnxscope", weights=False)
    return onnxscope.load_snapshot(path).run


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op", "shape", "channels"),
    [
        ("Conv<pads = [1, 1, 1, 1]>", (8, 3, 3, 3), 3),
        ("Conv", (1, 1, 5, 5), 1),
        ("Conv", (32, 3, 1, 1), 3),
        ("Conv<group = 4>", (4, 1, 5, 5), 4),
        ("ConvTranspose", (3, 8, 3, 3), 3),
    ],
)
def test_the_response_to_an_impulse_is_left_out(tmp_path, op, shape, channels, dtype):
    x = np.zeros((1, channels, 12, 12), dtype)
    x[0, 0, 6, 6] = 1
    run = shared(tmp_path, op, RANDOM.standard_normal(shape).astype(dtype), x)

    assert [name in run for name in "xaby"] == [True, False, False, True]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_response_to_an_image_is_kept(tmp_path, dtype):
    kernel = RANDOM.standard_normal((32, 3, 7, 7)).astype(dtype) / 12
    run = shared(tmp_path, "Conv", kernel, RANDOM.standard_normal((2, 3, 96, 96)).astype(dtype))

    assert all(name in run for name in "xaby")
