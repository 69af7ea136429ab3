"""Models to plant faults in. Each node has the name of its output."""

import numpy as np

from tests.support.models import parse

RANDOM = np.random.default_rng(0)
X = {"x": RANDOM.normal(size=(3, 8)).astype(np.float32)}
WEIGHTS = {
    "w": (RANDOM.normal(size=(8, 8)) / 3).astype(np.float32),
    "b": RANDOM.normal(size=8).astype(np.float32),
    "picks": RANDOM.permutation(8),
}


def model_of(lines, outputs="float[N, 8] y", **options):
    model = parse(f"(float[N, 8] x) => ({outputs}) {{ {' '.join(lines)} }}", **WEIGHTS, **options)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def tower(blocks, **inserted):
    """Residual blocks of four nodes. `at3="..."` goes after the third, from `IN` to `OUT`."""
    lines, last = [], "x"
    for at in range(1, blocks + 1):
        lines += [f"m{at} = MatMul({last}, w)", f"a{at} = Add(m{at}, b)", f"t{at} = Tanh(a{at})"]
        lines.append(f"r{at} = Sub(t{at}, {last})")
        last = f"r{at}"
        if text := inserted.get(f"at{at}"):
            lines.append(text.replace("IN", last).replace("OUT", f"odd{at}"))
            last = f"odd{at}"
    return model_of([*lines, f"y = Identity({last})"])
