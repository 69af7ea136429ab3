"""Small float models that go wrong in known ways when they are quantized."""

import numpy as np

from tests.support.models import parse


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def snr_db(value, reference):
    return 10 * np.log10(np.sum(reference**2) / np.sum((value - reference) ** 2))


def conv_net(activation="Relu(c1)"):
    """Its bias makes most of the first Conv's results negative."""
    model = parse(
        f"""(float[1, 4, 16, 16] x) => (float[1, 4, 1, 1] y) {{
        [conv1] c1 = Conv(x, w1, b1) [act1] r1 = {activation}
        [conv2] c2 = Conv(r1, w2) [act2] r2 = Relu(c2) [pool] y = GlobalAveragePool(r2) }}""",
        w1=floats(8, 4, 3, 3),
        b1=np.full(8, -3, np.float32),
        w2=floats(4, 8, 1, 1),
        zero=np.float32(0),
        six=np.float32(6),
    )
    return model, {"x": floats(1, 4, 16, 16, seed=1)}


def uneven_perceptron():
    """Three channels of the first weight are a thousandth of the others."""
    a = floats(16, 16) * np.float32([1e-3] * 3 + [1] * 13)
    text = "(float[8, 16] x) => (float[8, 16] y) { [first] h = MatMul(x, a) y = Tanh(h) }"
    return parse(text, a=a), {"x": floats(8, 16, seed=1)}


def detector(axis):
    """Boxes in pixels and scores below 1, joined along axis 1 or 2."""
    product, shape = ("{}, x", "1, 7, 16") if axis == 1 else ("x, {}", "1, 16, 7")
    model = parse(
        f"""(float[1, 16, 16] x) => (float[{shape}] y) {{
        [box] b = MatMul({product.format("wb")}) [cls] c = MatMul({product.format("wc")})
        [unit] u = Sigmoid(b) [pixels] p = Mul(u, size) [scores] s = Sigmoid(c)
        [join] y = Concat<axis = {axis}>(p, s) }}""",
        wb=floats(*((4, 16) if axis == 1 else (16, 4))) / 4,
        wc=floats(*((3, 16) if axis == 1 else (16, 3)), seed=2) / 4,
        size=np.float32(640),
    )
    return model, {"x": floats(1, 16, 16, seed=1)}
