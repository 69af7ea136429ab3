"""Wrong preprocessing is a warning, and right preprocessing is none, whatever a model takes."""

import json

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import RobustScaler, StandardScaler

import onnxscope
from onnxscope.phrases import without_values
from onnxscope.transforms import apply_edits
from tests.support.findings import blamed, only_finding
from tests.support.models import parse
from tests.support.photos import CONV, KERNELS, SCALINGS, fed, photos, with_statistics
from tests.support.toolchains import in_static_qdq, table_pipeline


def keras_style():
    """It takes raw pixels with the channels last, and scales them itself."""
    text = """(float[N,48,48,3] x) => (float[N,32,?,?] y) {
        s = Mul(x, scale)  t = Transpose<perm=[0,3,1,2]>(s)  y = Conv(t, w) }"""
    return parse(text, scale=np.float32(1 / 255), w=KERNELS)


def corrected(model, feeds, finding):
    return apply_edits(onnxscope.load(model), feeds, finding.fix.edits)[1]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_photos_scaled_as_in_training_and_noise_are_no_fault(scaling):
    model, rng = with_statistics(scaling), np.random.default_rng(0)
    noise = rng.random((1, 3, 48, 48)), rng.normal(size=(1, 3, 48, 48))
    levels = rng.integers(0, 256, (1, 3, 48, 48)) / 255
    for x in (*fed(scaling, slice(None))["x"][:, None], *noise, levels):
        assert not onnxscope.diagnose(model, {"x": np.float32(x)}).findings
    assert not onnxscope.diagnose(model).findings


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ("imagenet", "raw"),
        ("imagenet", "unit"),
        ("unit", "raw"),
        ("unit", "imagenet"),
        ("raw", "unit"),
    ],
)
def test_a_batch_normalization_shows_the_scale_of_its_training(trained, given):
    model = with_statistics(trained)
    finding = only_finding(model, fed(given))
    assert (finding.kind, finding.severity) == ("suspicious_value", "warning")
    assert finding.sources[0].name == "x" and "z-score" in dict(finding.details)
    np.testing.assert_allclose(
        corrected(model, fed(given), finding)["x"], fed(trained)["x"], atol=1e-3
    )


def test_a_model_that_scales_its_input_takes_raw_pixels():
    raw, unit = ({"x": fed(how)["x"].transpose(0, 2, 3, 1)} for how in ("raw", "unit"))
    assert not onnxscope.diagnose(keras_style(), raw).findings
    finding = only_finding(keras_style(), unit)
    assert "divides it by about 255" in dict(finding.details)["evidence"]
    np.testing.assert_allclose(corrected(keras_style(), unit, finding)["x"], raw["x"], atol=1e-3)


def test_a_quantizers_range_shows_the_scale():
    model = in_static_qdq(parse(CONV, w=KERNELS), fed("imagenet", slice(None)))

    def suspicious(given):  # On some processors, the integer Conv also overflows.
        findings = onnxscope.diagnose(model, fed(given)).findings
        return [finding for finding in findings if finding.kind == "suspicious_value"]

    assert not suspicious("imagenet")
    for given in ("raw", "unit"):
        (finding,) = suspicious(given)
        assert "quantizer" in dict(finding.details)["evidence"] and finding.fix.kind == "workaround"


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.45, 0.38), (0.5, 1.0)])
def test_the_preprocessor_config_beside_a_model_shows_the_scale(tmp_path, mean, std):
    onnx.save(parse(CONV, w=KERNELS), model := tmp_path / "model.onnx")
    config = {"image_mean": [mean] * 3, "image_std": [std] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    right = (fed("unit")["x"] - mean) / std
    for x in (right, (right + np.roll(right, 1, axis=3) * 0.7) / 1.7):  # Resized after scaling.
        assert not onnxscope.diagnose(model, {"x": x}).findings
    for given in ("raw", "unit", "imagenet"):
        finding = only_finding(model, fed(given))
        np.testing.assert_allclose(corrected(model, fed(given), finding)["x"], right, atol=1e-4)


@pytest.mark.parametrize("divisor", [1, 255])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_saturated_logits_are_a_fault_only_if_scaled_pixels_decide_too(divisor):
    digits, labels = load_digits(return_X_y=True)
    pixels = np.kron(digits.reshape(-1, 8, 8) * 15, np.ones((3, 3))).reshape(len(digits), -1)
    pixels = np.float32(pixels)
    net = MLPClassifier((64,), max_iter=10, random_state=0).fit(pixels / divisor, labels)
    text = """(float[N,576] x) => (float[N,10] y) {
        h = Gemm(x, w, a)  r = Relu(h)  z = Gemm(r, v, b)  y = Softmax(z) }"""
    model = parse(text, **dict(zip("wvab", net.coefs_ + net.intercepts_, strict=True)))
    for rows in (1, 5):
        assert not onnxscope.diagnose(model, {"x": pixels[:rows] / divisor}).findings
    if divisor == 255:
        assert only_finding(model, {"x": pixels[:1]}).fix.text == "divide it by 255"


@pytest.mark.parametrize(
    "which", [slice(1), slice(3, 4), slice(None)], ids=["color", "gray", "batch"]
)
def test_an_image_that_was_reshaped_is_restored(which):
    first = fed("raw", which)["x"]
    last = first.transpose(0, 2, 3, 1)
    for model, right, other in (
        (with_statistics("raw"), first, last),
        (keras_style(), last, first),
    ):
        feeds = {"x": other.reshape(right.shape)}
        finding = only_finding(model, feeds)
        assert "reshaped" in finding.message and finding.fix.kind == "repair"
        assert (corrected(model, feeds, finding)["x"] == right).all()


def test_a_sweep_warns_once_of_wrong_preprocessing():
    model = with_statistics("imagenet")
    results = onnxscope.sweep(model, [{"x": x[None]} for x in photos()])
    assert (results.ok, results.passed, len(results.warnings)) == (True, 4, 1)
    assert "0 to 255" in results.to_dict()["findings"][0]["message"] and "1 warning" in str(results)
    assert not onnxscope.sweep(model, [fed("imagenet")]).findings


def scaled(load, scaler=StandardScaler):
    table = load().data.astype(np.float32)
    return to_onnx(scaler().fit(table), table[:1]), table


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_columns_in_another_order_are_a_warning(load):
    model, table = scaled(load)
    finding = only_finding(model, {"X": table[:, ::-1]})
    assert finding.severity == "warning" and "another order" in finding.message
    assert blamed(finding)[:2] == ("input", "X")


def test_a_sweep_warns_of_columns_in_another_order():
    model, table = scaled(load_wine)
    results = onnxscope.sweep(model, [{"X": row[None, ::-1]} for row in table[:3]])
    assert ["another order" in found.message for found in results.warnings] == [True]


@pytest.mark.parametrize("scaler", [StandardScaler, RobustScaler])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_outliers_and_noise_are_no_other_order(load, scaler):
    model, table = scaled(load, scaler)
    rarest = np.abs(scaler().fit_transform(table)).max(axis=1).argsort()[-3:]
    for rows in (table, table[rarest], table[rarest[-1:]], np.ones_like(table[:8])):
        assert not onnxscope.diagnose(model, {"X": rows}).findings


def encoder(call):
    text = f"(string[N,1] city) => (float[?] y) {{ e = ai.onnx.ml.{call}(city) c = Cast<to=1>(e)"
    model = parse(text + " y = Reshape(c, flat) }", domains=["ai.onnx.ml"], flat=[-1])
    model.opset_import[1].version = 2
    return model


ENCODERS = [
    encoder('OneHotEncoder<cats_strings=["Paris", "Köln"], zeros=1>'),
    encoder('LabelEncoder<keys_strings=["Paris", "Köln"], values_int64s=[0, 1]>'),
    encoder('CategoryMapper<cats_strings=["Paris", "Köln"], cats_int64s=[0, 1]>'),
]


@pytest.mark.parametrize("model", ENCODERS)
def test_an_unknown_category_is_a_warning(model):
    assert not onnxscope.diagnose(model, {"city": [["Paris"], [""]]}).findings
    assert not onnxscope.diagnose(model).findings
    for wrong, right in (("paris", "Paris"), ("Ko\u0308ln", "Köln"), ("Koln", "Köln")):
        finding = only_finding(model, {"city": [["Köln"], [wrong]]})
        assert (finding.severity, finding.sources[0].index) == ("warning", (1, 0))
        assert finding.fix.verified and finding.fix.edits[0].arguments["value"] == right
        assert wrong not in without_values(finding.message)
    assert only_finding(model, {"city": [["Oslo"]]}).fix.kind == "advice"


def test_a_category_that_a_pipeline_refuses_is_named():
    model, columns = table_pipeline()
    columns["city"][3] = "lyon"
    finding = only_finding(model, columns)
    assert (finding.kind, finding.severity) == ("runtime_error", "error")
    assert blamed(finding) == ("input", "city", (3, 0)) and "'Lyon'" in finding.fix.text
    assert finding.fix.verified and "Unknown Category" in dict(finding.details)["onnxruntime"]


def test_a_sweep_warns_of_each_unknown_category_in_any_row(tmp_path):
    cities = ["Paris"] * 20 + ["paris", "Köln", "paris", "Oslo"]
    (tmp_path / "t.csv").write_text("\n".join(["city", *cities]), encoding="utf-8")
    results = onnxscope.sweep(ENCODERS[0], tmp_path / "t.csv")
    assert results.passed == 24
    assert [dict(found.details)["sample"][-3:] for found in results.warnings] == ["#20", "#23"]
