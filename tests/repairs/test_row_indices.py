"""An export at a batch of 1 folds `arange(1)` into the lookup of each row's mask."""

import numpy as np
import onnx
import pytest
import torch
import transformers

import onnxscope
from onnxscope.graph.io.writing import to_proto
from onnxscope.verification import rows_agree
from tests.diagnosis.public_reports import export, noise
from tests.support.models import parse, plain_run

IDS = np.random.default_rng(0).integers(3, 50, (3, 6))
PADDED = np.tri(3, 6, 3, np.int64)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "embedding_size": 8, "intermediate_size": 24, "vocab_size": 50}
        self.model = transformers.ElectraModel(
            transformers.ElectraConfig(
                **sizes, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.3
            )
        )

    def forward(self, ids, mask):
        return self.model(ids, mask).last_hidden_state


@pytest.mark.parametrize("dynamo", [False, True])
def test_each_row_of_a_freed_batch_reads_its_own_mask(dynamo, tmp_path):
    module, path = Encoder().eval(), tmp_path / "model.onnx"
    example = torch.tensor(IDS[:1]), torch.tensor(PADDED[:1])
    names = {"input_names": ["ids", "mask"], "output_names": ["y"]}
    torch.onnx.export(module, example, path, dynamo=dynamo, verbose=False, **names)

    # These masks are all alike, so they cannot show the fault themselves.
    fixed = onnxscope.fix(onnx.load(path), {"ids": IDS, "mask": np.ones_like(IDS)})

    got = plain_run(to_proto(fixed.graph), {"ids": IDS, "mask": PADDED})["y"]
    expected = module(torch.tensor(IDS), torch.tensor(PADDED)).detach()
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("fill", [0, 1])
def test_rows_that_are_all_alike_do_not_hide_that_one_is_read_for_all(fill):
    feeds = {"x": IDS + 1, "mask": np.full_like(IDS, fill)}

    def own(feeds):
        return {"y": feeds["x"] * feeds["mask"]}

    def first(feeds):
        return {"y": feeds["x"] * feeds["mask"][:1]}

    assert rows_agree(own, own, feeds, {"x": 0, "mask": 0}, 1)
    assert not rows_agree(first, own, feeds, {"x": 0, "mask": 0}, 1)


def test_ids_that_have_only_one_valid_value_do_not_stop_a_batch_from_being_freed():
    model = parse(
        "(float[1, 2] x, int64[1] kind) => (float[1, 2] y)"
        "{ row = Gather(table, kind) y = Add(x, row) }",
        table=np.ones((1, 2), np.float32),
    )
    x = IDS[:, :2].astype(np.float32)

    fixed = onnxscope.fix(model, {"x": x, "kind": np.zeros(3, np.int64)})

    assert fixed.ok, fixed.summary


def best(x):
    return x[..., 0].argmax(1)


def without_the_best(x, rows):
    y = x.clone()
    y[rows, best(x)] = 0
    return y


LOOKUPS = {
    "one token of each row": lambda x, rows: x[rows, best(x)],
    "a mask": lambda x, rows: x[..., 0] * (x[..., 1] > 0)[rows[:, None], torch.arange(6)[None]],
    "an assignment": without_the_best,
}
DYNAMIC = {"x": {0: "batch"}, "y": {0: "batch"}}


@pytest.mark.parametrize("name", LOOKUPS)
def test_rows_that_were_counted_with_len_are_found_although_the_model_runs(name):
    def step(x):
        return LOOKUPS[name](x, torch.arange(len(x)))

    model, x = export(step, {"x": noise(1, 6, 4)}, DYNAMIC), noise(5, 6, 4)

    (finding,) = onnxscope.diagnose(model, {"x": noise(3, 6, 4)}).findings
    fixed = onnxscope.fix(model, {"x": noise(3, 6, 4)})

    assert (finding.kind, finding.fix.kind) == ("frozen_dim", "repair")
    got = plain_run(to_proto(fixed.graph), {"x": x})["y"]
    np.testing.assert_allclose(got, step(torch.from_numpy(x)))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x[torch.arange(x.shape[0]), best(x)],
        lambda x: x[torch.arange(x.shape[0]), torch.tensor([0])],
        lambda x: x - x[0],
        lambda x: x - x[[0]],
    ],
)
def test_rows_that_follow_the_batch_or_that_ask_for_the_first_get_no_finding(step):
    model = export(step, {"x": noise(1, 6, 4)}, DYNAMIC)

    assert not onnxscope.diagnose(model, {"x": noise(3, 6, 4)}).findings
