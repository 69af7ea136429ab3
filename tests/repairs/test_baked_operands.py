"""Real exports in which `int()` or `len()` baked a size into something other than a Reshape."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxscope
from onnxscope.graph.io.writing import to_proto
from tests.repairs.exports import exported
from tests.support.findings import blamed, only_finding
from tests.support.models import plain_run

SEQUENCE, IMAGE = {0: "batch", 1: "length"}, {0: "batch", 2: "height", 3: "width"}


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        torch.manual_seed(0)
        self.run = forward
        self.linear, self.gru = nn.Linear(8, 8), nn.GRU(8, 8, batch_first=True)
        self.conv, self.down = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 3, 2, 1)
        self.token, self.table = (nn.Parameter(torch.randn(1, n, 8)) for n in (1, 6))
        self.pos_embed = nn.Parameter(torch.zeros(1, 6, 8))

    def forward(self, x):
        return self.run(self, x)


def size(x, axis):
    return int(x.shape[axis])


def folded(tensor):
    """Detached from the trace, as a tensor that NumPy made or an optimizer folded is."""
    return torch.tensor(tensor.tolist())


def cells(x, dtype=torch.float32):
    rows, columns = (np.arange(size(x, axis)) for axis in (2, 3))
    return torch.tensor(np.stack(np.meshgrid(columns, rows)), dtype=dtype)


def causal(net, x, mask):
    scores = net.linear(x) @ x.transpose(1, 2)
    return mask(scores, size(x, 1)).softmax(-1) @ x


def anchors(net, x):
    levels = [net.conv(x), net.down(x)]
    points = folded(torch.cat([cells(level).flatten(1) + 0.5 for level in levels], 1))
    return torch.cat([level.flatten(2) for level in levels], 2) + points


def halves(net, x):
    first, second = net.linear(x).split([size(x, 1) // 2] * 2, 1)
    return first * second


def padded(net, x):
    x = functional.pad(x, (0, 0, 0, -size(x, 1) % 4))
    return net.linear(x).reshape(x.shape[0], -1, 4, 8).mean(2)


FROZEN = {
    "zero state": (lambda n, x: n.gru(x, torch.zeros(1, size(x, 0), 8))[0], (2, 6), (3, 6)),
    "expand": (lambda n, x: torch.cat([n.token.expand(size(x, 0), -1, -1), x], 1), (1, 6), (3, 6)),
    "repeat": (lambda n, x: x + x.mean(1, True).repeat(1, size(x, 1), 1), (2, 6), (2, 9)),
    "arange": (
        lambda n, x: n.linear(x) * torch.arange(size(x, 1))[:, None].float(),
        (2, 6),
        (2, 9),
    ),
    "ones": (lambda n, x: torch.cat([x, torch.ones(size(x, 0), size(x, 1), 1)], 2), (2, 6), (3, 9)),
    "additive triangle": (
        lambda n, x: causal(n, x, lambda s, k: s + folded(torch.full((k, k), -torch.inf).triu(1))),
        (2, 6),
        (2, 9),
    ),
    "boolean triangle": (
        lambda n, x: causal(n, x, lambda s, k: s.masked_fill(torch.ones(k, k).tril() == 0, -1e4)),
        (2, 6),
        (2, 4),
    ),
    "slice": (lambda n, x: x + functional.pad(x, (0, 0, 2, 0))[:, : size(x, 1)], (2, 6), (2, 9)),
    "chunk": (halves, (2, 6), (2, 10)),
    "pad": (padded, (2, 6), (2, 9)),
    "grid": (lambda n, x: n.conv(x) + cells(x), (1, 2, 8, 8), (1, 2, 6, 10)),
    "anchors": (anchors, (1, 2, 8, 8), (1, 2, 12, 10)),
    "interpolate": (
        lambda n, x: x + functional.interpolate(n.down(x), (size(x, 2), size(x, 3))),
        (1, 2, 8, 8),
        (1, 2, 12, 10),
    ),
}


def export_and_feed(forward, traced, fed, *, dynamic=True):
    net, features = Net(forward).eval(), (8,) * (len(fed) == 2)
    axes = (SEQUENCE if features else IMAGE) if dynamic else None
    return net, exported(net, torch.randn(*traced, *features), axes), torch.randn(*fed, *features)


def assert_mended(net, model, x):
    mended = onnxscope.fix(model, {"x": x.numpy()})
    assert mended.ok, mended.summary
    got = plain_run(to_proto(mended.graph), {"x": x.numpy()}, optimize=True)["y"]
    np.testing.assert_allclose(got, net(x).detach(), atol=1e-4)


@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_size_is_blamed_and_freed_to_follow_pytorch(name):
    net, model, x = export_and_feed(*FROZEN[name])

    finding = onnxscope.diagnose(model, {"x": x.numpy()}).findings[0]

    assert blamed(finding)[0] == "constant", finding
    assert "froze" in finding.cause
    assert finding.fix.verified
    assert_mended(net, model, x)


@pytest.mark.parametrize("table", ["table", "pos_embed"])
def test_a_learned_table_is_a_limit_even_while_it_holds_its_initial_zeros(table):
    _, model, x = export_and_feed(lambda n, x: x + getattr(n, table), (2, 6), (2, 9))

    assert blamed(only_finding(model, {"x": x.numpy()})) == ("input_dim", "x", 1)
    assert onnxscope.fix(model, {"x": x.numpy()}).graph is None


def test_a_triangle_that_is_sliced_to_the_length_is_a_limit():
    def mask(scores, _):
        length = scores.shape[1]
        return scores + folded(torch.full((8, 8), -1e4).triu(1))[:length, :length]

    _, model, x = export_and_feed(lambda n, x: causal(n, x, mask), (2, 6), (2, 9))

    assert "at most 8" in only_finding(model, {"x": x.numpy()}).cause


@pytest.mark.parametrize(
    "ramp",
    [lambda k: np.linspace(-1, 1, k), lambda k: np.arange(k)[::-1], lambda k: np.full(k, 1 / k)],
)
def test_a_pattern_whose_values_hold_its_length_is_blamed_but_never_extended(ramp):
    def forward(net, x):
        return x * torch.tensor(ramp(size(x, 1)).tolist(), dtype=x.dtype)[:, None]

    _, model, x = export_and_feed(forward, (2, 6), (2, 9))

    assert blamed(only_finding(model, {"x": x.numpy()}))[0] == "constant"
    assert onnxscope.fix(model, {"x": x.numpy()}).graph is None


@pytest.mark.parametrize(
    "table", [lambda at: np.sin(at / 3 ** np.arange(6)), lambda at: -abs(at - at.T) / 4]
)
def test_a_folded_sinusoid_or_bias_by_distance_is_frozen_and_not_learned(table):
    def forward(net, x):
        stored = torch.tensor(table(np.arange(size(x, 1))[:, None]), dtype=x.dtype)
        return x[..., :6] + stored

    _, model, x = export_and_feed(forward, (2, 6), (2, 9))

    assert blamed(only_finding(model, {"x": x.numpy()}))[0] == "constant"


@pytest.mark.parametrize(
    "forward",
    [
        lambda n, x: n.gru(x)[0],
        lambda n, x: n.linear(x).reshape(size(x, 0), -1).softmax(-1),
        FROZEN["expand"][0],
    ],
)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_static_batch_is_freed(forward, batch):
    net, model, x = export_and_feed(forward, (batch, 6), (5, 6), dynamic=False)

    finding = only_finding(model, {"x": x.numpy()})

    assert (finding.kind, finding.fix.kind) == ("bad_feed", "repair")
    assert_mended(net, model, x)


def test_a_static_batch_whose_rows_would_mix_is_not_freed():
    _, model, x = export_and_feed(lambda n, x: x - x.mean((0, 1)), (1, 6), (5, 6), dynamic=False)

    assert only_finding(model, {"x": x.numpy()}).fix.kind != "repair"
    assert onnxscope.fix(model, {"x": x.numpy()}).graph is None


def test_a_resize_that_silently_fixes_a_dynamic_output_is_found_and_freed():
    def forward(net, x):
        return functional.interpolate(net.down(x), (size(x, 2), size(x, 3)))

    net, x = Net(forward).eval(), torch.randn(1, 2, 12, 10)
    model = exported(net, torch.randn(1, 2, 8, 8), IMAGE, IMAGE)

    assert "frozen_dim" in [finding.kind for finding in onnxscope.check(model).findings]
    assert_mended(net, model, x)
