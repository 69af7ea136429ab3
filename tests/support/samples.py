"""A model that can fail in several ways, and samples for it."""

import numpy as np

from tests.support.models import parse

TABLE = np.arange(1, 11, dtype="float32")


def fragile_model(table=TABLE):
    return parse(
        """(int64[N] ids, int64[1] shift, float[1] scale, int64[1] top) => (float[N] y, int64[1] q) {
            [move] at = Add(ids, shift)
            [lookup] rows = Gather(table, at)
            [root] factor = Sqrt(scale)
            [scaling] y = Mul(rows, factor)
            [divide] q = Div(top, minus_one)
        }""",
        table=table,
        minus_one=np.array([-1]),
    )


def sample(ids=(1, 2), shift=0, scale=1.0, top=1):
    values = {"ids": list(ids), "shift": [shift], "top": [top]}
    return {"scale": np.array([scale], "float32")} | {n: np.array(v) for n, v in values.items()}


def mixed_samples(number=60):
    """With the faults of `MIXED_GROUPS`. The first two causes fail at the same node."""
    samples = [sample(range(1 + at % 5)) for at in range(number)]
    for at in (3, 20, 41):
        samples[at] = sample([1] * (at % 4) + [100 + at])
    samples[7], samples[8] = sample(shift=50), sample(shift=70)
    samples[30] = sample(scale=-1)
    return samples


MIXED_GROUPS = [
    ("index_out_of_bounds", "lookup", "ids", (3, 20, 41)),
    ("index_out_of_bounds", "lookup", "shift", (7, 8)),
    ("non_finite", "root", "scale", (30,)),
]
CRASHING = sample(top=np.iinfo("int64").min)  # Divided by -1, it traps on x86.


def summary(results):
    return [
        (g.finding.kind, g.finding.node, g.finding.sources[0].name, g.samples)
        for g in results.groups
    ]
