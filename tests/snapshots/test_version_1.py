"""Every release must open these two files. Never write them again: change the reader instead."""

import hashlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import onnxscope
from tests.snapshots.bits import bits

WHOLE = Path(__file__).with_name("version_1.onnxscope")
PRIVATE = Path(__file__).with_name("version_1_without_weights.onnxscope")
X = np.array([[1.5, -0.0]], "f")


def test_the_files_are_the_ones_that_version_1_wrote():
    digests = [hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in (WHOLE, PRIVATE)]
    assert digests == ["9a34012bdb7991bc", "d8df6469945bc89b"]


def test_its_values_of_every_kind():
    run = onnxscope.load_snapshot(WHOLE).run
    expected = {
        "ids": np.array([3, 39, 41], "i8"),
        "half": X.astype(ml_dtypes.bfloat16),
        "same": np.array(["a", "é\n"], object),
        "pair": [X, X],
        "scores": [{"cat": 1.5, "dog": -0.0}],
        "empty": None,
        "Scale_5/factor": np.array(2, "f"),
        "Scale_5/out": 4 * X,
        "row@1": np.arange(312, 320, dtype="f"),
        "table": np.arange(320, dtype="f").reshape(40, 8),
    }
    assert bits({key: run[key] for key in expected}) == bits(expected)
    assert list(run.inputs) == ["ids", "x", "words"]
    assert all(key in run for key in run)


def test_its_failure_findings_shapes_comparison_and_origin():
    snapshot = onnxscope.load_snapshot(WHOLE)
    failure, finding = snapshot.run.failure, snapshot.report.findings[0]

    assert str(failure.address) == "Loop_8/body/Gather_2@2"
    assert failure.inputs["id"] == 41
    assert finding.message == "index 41 is outside a table of 40 rows"
    assert (finding.sources[0].index, finding.fix.verified) == ((2,), True)
    assert snapshot.findings[-1].message == "an importer lacks ZipMap"
    assert (snapshot.shapes["ids"].shape, snapshot.shapes.dims) == ((3,), {"N": 3})
    assert snapshot.comparison.first_divergence.tensor == "Scale_4/out"
    assert snapshot.comparison.blame[0].own_snr_db == pytest.approx(9.54, abs=0.01)
    assert bits(list(snapshot.comparison.values("y"))) == bits([4 * X, 9 * X])
    assert snapshot.comparison.run["ids"].tolist() == [3, 39, 1]
    assert snapshot.note == "The third id is too large."
    assert (snapshot.environment["onnxruntime"], snapshot.left_out) == ("1.32.0", ())


def test_what_the_private_one_lacks():
    snapshot = onnxscope.load_snapshot(PRIVATE)
    assert snapshot.left_out[0] == "3 weights"
    assert [key in snapshot.run for key in ("id@2", "id@1", "row@1")] == [True, False, False]
    assert snapshot.graph.tensor("table").declared.shape == (40, 8)
    with pytest.raises(onnxscope.OnnxscopeError, match="left out"):
        snapshot.run["table"]


@pytest.mark.parametrize("path", [WHOLE, PRIVATE], ids=["whole", "private"])
def test_it_can_be_shown_and_saved_again(reopened, path):
    snapshot = onnxscope.load_snapshot(path)
    assert "index 41" in str(snapshot)
    assert onnxscope.inspect(path)._subject.errors == []
    assert reopened(snapshot).to_dict() == snapshot.to_dict()
