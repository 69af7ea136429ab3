"""References that are called: functions, scikit-learn estimators, and PyTorch's dropped steps."""

import numpy as np
import onnx
import pandas
import pytest
import torch
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import onnxscope
from onnxscope import OnnxscopeError
from tests.support.models import parse, plain_run

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
SUB = parse(
    "(float[N,3] a, float[N,3] b) => (float[N,3] y, float[N,3] z) { y = Sub(a, b)\n z = Neg(a) }"
)
FEEDS = {"a": X, "b": X[::-1]}


@pytest.mark.parametrize(
    "function",
    [
        lambda b, a: (a - b, -a),
        lambda p, q: [p - q, -p],
        lambda feeds: {"z": -feeds["a"], "y": feeds["a"] - feeds["b"]},
        lambda *args: torch.tensor(args[0] - args[1]),
        lambda a, b: np.subtract(a, b, out=a),
    ],
)
def test_a_function_is_called_as_it_expects(function):
    found = onnxscope.compare(SUB, function, FEEDS)
    assert found.match and found.tensors["y"].identical
    assert onnxscope.sweep(SUB, [FEEDS] * 2, reference=function).ok


def test_a_function_that_differs_or_fails_says_so():
    assert onnxscope.compare(SUB, lambda a, b: (a + b, -a), FEEDS).findings[0].op_type == "Sub"
    for words, function in [
        ("ZeroDivision", lambda a, b: 1 / 0),
        ("None", lambda a, b: None),
        ("takes", lambda: 1),
    ]:
        with pytest.raises(OnnxscopeError, match=words):
            onnxscope.compare(SUB, function, FEEDS)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(3, random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
        LinearSVC(),
        LinearRegression(),
        StandardScaler(),
        KMeans(2, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_matches_its_conversion(estimator):
    labels = (X[:, 0] > 0).astype(int)
    model = to_onnx(estimator.fit(X, labels), X, target_opset=17)
    found = onnxscope.compare(model, estimator, {"X": X})
    assert found.match and len(found.outputs) == len(model.graph.output)
    assert onnxscope.sweep(model, [{"X": X[:5]}, {"X": X[:1]}], reference=estimator).ok
    assert not onnxscope.compare(model, estimator.fit(X * 3 + 1, 1 - labels), {"X": X}).match


def test_an_estimator_that_was_fitted_on_a_frame_gets_one():
    frame = pandas.DataFrame({"size": X[:, 0], "color": np.where(X[:, 1] > 0, "red", "blue")})
    columns = ColumnTransformer(
        [("c", OneHotEncoder(), ["color"]), ("s", StandardScaler(), ["size"])]
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(
        frame, np.where(X[:, 1] > X[:, 0], "a", "b")
    )
    feeds = {name: frame[name].to_numpy()[:, None] for name in frame}
    found = onnxscope.compare(to_onnx(pipeline, frame, target_opset=17), pipeline, feeds)
    assert found.match and len(found.outputs) == 2


@pytest.mark.parametrize("labels", [[0, 1], [7, 3]])
def test_a_zipmap_matches_an_array_of_the_same_numbers(labels):
    rows = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    model = parse(
        f"(float[N,2] p) => (z) {{ z = ai.onnx.ml.ZipMap<classlabels_int64s={labels}>(p) }}",
        domains=["ai.onnx.ml"],
    )
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(rows))
    p = np.float32([[0.25, 0.75], [0.5, 0.5], [1, 0]])
    assert onnxscope.compare(model, {"z": p}, {"p": p}).match
    assert not onnxscope.compare(model, {"z": p[:, ::-1]}, {"p": p}).match


def test_two_files_of_one_name_are_told_apart(tmp_path):
    paths = [tmp_path / folder / "model.onnx" for folder in ("int8", "fp32")]
    for path in paths:
        path.parent.mkdir()
        onnx.save(SUB, path)
    assert onnxscope.compare(*paths, FEEDS).reference == "fp32/model.onnx"


@pytest.fixture(scope="module")
def forest():
    """Whole numbers fall on the thresholds, which lie midway between two of them."""
    data = np.random.default_rng(0).integers(1950, 2020, (300, 3)).astype(np.float64)
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(4, random_state=0))
    pipeline.fit(data[:100], np.sin(data[:100]).sum(1))
    return to_onnx(pipeline, data.astype(np.float32), target_opset=17), pipeline, data[100:]


def test_rounding_across_a_threshold_names_the_row_tree_and_feature(forest):
    model, pipeline, data = forest
    feeds, expected = {"X": data.astype(np.float32)}, pipeline.predict(data)[:, None]
    [finding] = onnxscope.compare(model, [expected], feeds).findings
    facts = finding.facts
    assert (
        facts["row"]
        == np.flatnonzero(abs(plain_run(model, feeds)["variable"] - expected) > 1e-3)[0]
    )
    tree = pipeline[-1].estimators_[facts["tree"]].tree_
    assert abs(tree.threshold[tree.feature == facts["feature"]] - facts["threshold"]).min() < 1e-6
    assert "rounding in Scaler" in finding.cause


def test_another_forest_is_not_put_down_to_rounding(forest):
    model, pipeline, data = forest
    found = onnxscope.compare(
        model, [pipeline.predict(data + 9)[:, None]], {"X": data.astype(np.float32)}
    )
    assert "threshold" not in (found.findings[0].cause or "")


def test_a_trace_goes_through_trees_to_a_feature_that_decides(forest):
    model, _, data = forest
    rows = data[:4].astype(np.float32)
    rows[2, 1] = np.nan
    source = onnxscope.trace(onnxscope.run(model, {"X": rows}), "variable", (2, 0)).source
    assert (source.name, source.index) == ("X", (2, 1))


class Net(torch.nn.Module):
    """It halves the value at one place, but only for a long input."""

    def __init__(self, place):
        super().__init__()
        self.first, self.fc, self.place = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), place

    def forward(self, x):
        def step(value, place):
            return value * 0.5 if place == self.place and value.shape[1] > 8 else value

        return step(self.fc(step(self.first(step(x, 0)), 1)), 2)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("place", "between"),
    [(0, "the input and first"), (1, "first and fc"), (2, "fc and the output")],
)
def test_a_step_that_the_export_dropped_is_not_blamed_on_a_module(place, between, dynamo, tmp_path):
    net, path = Net(place).eval(), tmp_path / "net.onnx"
    length = torch.export.Dim("n", max=8)
    sizes = {"dynamic_shapes": [{1: length}]} if dynamo else {"dynamic_axes": {"x": {1: "n"}}}
    torch.onnx.export(net, (torch.ones(1, 4, 8),), path, dynamo=dynamo, input_names=["x"], **sizes)
    found = onnxscope.compare(path, net, {"x": torch.randn(1, 12, 8)})
    [finding] = found.findings
    assert f"lacks a step between {between}" in finding.message
    assert "scaled by 2" in dict(finding.details)["result"]
    assert not any(blame.significant for blame in found.blame)


@pytest.mark.parametrize("step", ["Scaler", "Normalizer", "LinearRegressor"])
def test_the_step_of_a_pipeline_that_differs_is_blamed(step):
    pipeline = make_pipeline(StandardScaler(), Normalizer(), LinearRegression()).fit(X, X[:, 0])
    model = to_onnx(pipeline, X)
    assert not onnxscope.compare(model, pipeline, X).findings
    if step == "Scaler":
        pipeline[0].scale_[1] *= 2
    elif step == "Normalizer":
        pipeline[1].norm = "l1"
    else:
        pipeline[2].coef_[1] += 1

    [finding] = onnxscope.compare(model, pipeline, X).findings

    assert [source.name for source in finding.sources] == [step]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_base_values_that_a_converter_left_out_are_restored(classes, tmp_path):
    kind = GradientBoostingClassifier if classes else GradientBoostingRegressor
    target = np.digitize(X.sum(1), [-1, 0][: classes - 1]) if classes else X.sum(1) + 3
    trees = kind(n_estimators=4).fit(X, target)
    model = to_onnx(trees, X, options={"zipmap": False} if classes else None)
    right = plain_run(model, {"X": X})
    [node] = [node for node in model.graph.node if node.op_type.startswith("Tree")]
    [base] = [attribute for attribute in node.attribute if attribute.name == "base_values"]
    base.floats[:] = [0] * len(base.floats)

    fixed = onnxscope.fix(model, X, reference=trees)

    assert "base_values" in fixed.changes[0].text
    for name, value in plain_run(fixed.save(tmp_path / "m.onnx"), {"X": X}).items():
        np.testing.assert_allclose(value, right[name], atol=1e-5)


def test_a_classifier_that_ends_in_a_zipmap_matches_the_evaluator():
    model = to_onnx(LogisticRegression().fit(X, np.where(X[:, 0] > 0, 3, 7)), X)

    diff = onnxscope.compare(model, "evaluator", X)

    assert diff.ok and len(diff.outputs) == 2
