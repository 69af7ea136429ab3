import ml_dtypes
import numpy as np
import pytest

import onnxscope
from onnxscope.graph import ValueType
from onnxscope.inputs import own_copy, read_inputs
from tests.support.models import export_path, parse

ONE = onnxscope.load(parse("(float[N] x) => (float[N] y) { y = Relu(x) }"))
TWO = onnxscope.load(parse("(float[N] a, float b) => (float[N] y) { y = Mul(a, b) }"))
X = np.array([1, 2], "float32")


@pytest.mark.parametrize("given", [X, [X], (X,), [1, 2], ([1, 2],), [{"x": X}], {"x": range(1, 3)}])
def test_a_lone_input_needs_no_name(given):
    np.testing.assert_array_equal(onnxscope.run(ONE, given)["y"], X, strict=True)


@pytest.mark.parametrize("given", [(X, 3), [[1, 2], 3.0], {"b": np.float32(3), "a": (1, 2)}])
def test_several_inputs_go_by_position_or_name(given):
    np.testing.assert_array_equal(onnxscope.run(TWO, given)["y"], 3 * X, strict=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (X, "the model has 2 inputs"),
        ([X, 1, 2], "There are 3 values"),
        ([{"a": X}, {"a": X}], "sweep"),
        ({0: X}, "A name is text"),
        ({"a": None}, "needs an array"),
        ({"a": [X, X[:1]]}, "differ in length"),
        ({"a": {1, 2}}, "not a number"),
        ({"a": np.zeros(1, "datetime64[s]")}, "ONNX lacks"),
        (object(), "not object"),
    ],
)
def test_what_cannot_be_inputs_is_refused(given, cause):
    with pytest.raises(onnxscope.OnnxscopeError, match=cause):
        read_inputs(given, TWO)


@pytest.mark.parametrize(
    ("value", "wanted", "becomes"),
    [
        ([1.0, 2.0], "int32", "int32"),
        ([0, 1], "bool", "bool"),
        ([0.1], "float16", "float16"),
        ([1], "bfloat16", "bfloat16"),
        ([], "int64", "int64"),
        ([2**53 + 1, 1.0], "int64", "int64"),
        ([2**64 - 1, 1], "uint64", "uint64"),
        ([1.5], "int64", "float64"),
        ([float("nan")], "int64", "float64"),
        ([2], "bool", "int64"),
        ([-1], "uint64", "int64"),
        ([300], "uint8", "int64"),
        ([2**24 + 1], "float32", "int64"),
        ([2**53 + 1], "float64", "int64"),
        ([1e5], "float16", "float64"),
        (np.array([1.0]), "float32", "float64"),
        ([np.array([1.0])], "float32", "float64"),
    ],
)
def test_only_an_untyped_value_is_cast_and_only_without_loss(value, wanted, becomes):
    array = own_copy(value, ValueType(wanted), "x")

    assert array.dtype.name == becomes
    if "int" in becomes:
        assert array.tolist() == value


def test_a_typed_array_of_the_wrong_dtype_is_a_finding():
    (finding,) = onnxscope.diagnose(ONE, X.astype("float64")).findings

    assert (finding.kind, finding.sources[0].name) == ("bad_feed", "x")


def test_text_stays_as_it_is():
    assert own_copy(["nan", "a\0", b"b"], ValueType("string"), "x").tolist() == ["nan", "a\0", "b"]


def test_torch_tensors_are_copied_with_their_dtype():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([1.0, 2.0], requires_grad=True)

    feeds = read_inputs({"x": tensor, "half": tensor.bfloat16(), "rows": [tensor, tensor]}, ONE)
    tensor.data.zero_()

    np.testing.assert_array_equal(feeds["x"], X, strict=True)
    np.testing.assert_array_equal(feeds["half"], X.astype(ml_dtypes.bfloat16), strict=True)
    np.testing.assert_array_equal(feeds["rows"], np.stack([X, X]), strict=True)


def test_a_tokenizers_output_is_taken_as_it_is():
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    raw = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 5, "b": 7}, "?"))
    raw.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=raw)
    graph = onnxscope.load(export_path("gpt2"))

    outputs = [tokenizer(["a b"], return_tensors=kind) for kind in (None, "np", "pt")]
    for output in (*outputs, raw.encode("a b"), raw.encode_batch(["a b"])):
        feeds = read_inputs(output, graph)
        np.testing.assert_array_equal(feeds["input_ids"], np.array([[5, 7]]), strict=True)
        assert feeds["attention_mask"].tolist() == [[1, 1]]


@pytest.mark.parametrize("rows", [[X, X.astype("int8")], [[1, 2], X.astype("float64")]])
def test_no_array_in_a_list_is_cast_to_suit_the_others(rows):
    with pytest.raises(onnxscope.OnnxscopeError, match="differ in dtype"):
        read_inputs({"x": rows}, ONE)
