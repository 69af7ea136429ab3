import json
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

import onnxscope
from onnxscope.inputs import InputFiles, holds_tensors, read_inputs, read_outputs
from tests.support.models import FIXTURES, export_inputs, export_path, parse

FORMATS = FIXTURES / "formats"
SAVED = FORMATS / "bert_swapped_inputs"
BERT = onnxscope.load(export_path("bert_swapped_inputs"))
CLEAN = export_inputs("bert_swapped_inputs")
ONE = onnxscope.load(parse("(float[N] x) => (float[N] y) { y = Relu(x) }"))
X = np.array([1, 2], "float32")


def assert_same(values, expected):
    assert values.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(values[name], value, strict=True)


def refusal(given, graph=BERT, read=read_inputs):
    with pytest.raises(onnxscope.OnnxscopeError) as caught:
        read(given, graph)
    return str(caught.value)


def save_tensor(path, array, name=None):
    path.write_bytes(numpy_helper.from_array(np.asarray(array), name).SerializeToString())


@pytest.mark.parametrize(
    "form",
    "inputs.json inputs.safetensors npy polygraphy_inputs.json polygraphy_inputs_dir "
    "test_data_set_0".split(),
)
def test_every_saved_form_gives_the_clean_inputs_under_any_spelling(form, tmp_path):
    copy = tmp_path / "mes données = 1" / form.upper()
    copy.parent.mkdir()
    (shutil.copytree if (SAVED / form).is_dir() else shutil.copy)(SAVED / form, copy)
    for file in list(copy.glob("*")):
        file.rename(file.with_name(file.name.upper()))
        (copy / f"._{file.name}").write_bytes(b"macOS leaves these")

    assert_same(read_inputs(SAVED / form, BERT), CLEAN)
    assert_same(read_inputs(str(copy), BERT), CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("form", ["inputs.json", "polygraphy_inputs.json"])
def test_json_is_read_in_every_encoding(form, encoding, tmp_path):
    text = json.dumps(json.loads((SAVED / form).read_bytes()), indent=1).replace("\n", "\r\n")
    (tmp_path / "in.txt").write_bytes(text.encode(encoding))

    assert_same(read_inputs(tmp_path / "in.txt", BERT), CLEAN)


@pytest.mark.parametrize("text", ["[NaN, -Infinity, 1]", '{"x": ["nan", "-inf", 1]}'])
def test_json_may_hold_nan(text, tmp_path):
    (tmp_path / "in.json").write_text(text)

    expected = np.array([np.nan, -np.inf, 1], "float32")
    assert_same(read_inputs(tmp_path / "in.json", ONE), {"x": expected})


def test_files_may_be_named_one_by_one(tmp_path):
    np.save(tmp_path / "a=b.npy", CLEAN["input_ids"])
    words = (
        f"input_ids={tmp_path / 'a=b.npy'}",
        str(SAVED / "npy" / "attention_mask.npy"),
        "token_type_ids=[[0, 0, 0, 0, 0, 0]]",
    )
    paths = dict.fromkeys(CLEAN, SAVED / "inputs.safetensors")

    assert_same(read_inputs(InputFiles(words), BERT), CLEAN)
    assert_same(read_inputs(paths, BERT), CLEAN)
    assert "given twice" in refusal(InputFiles((*words, words[0])))
    assert "'gone.npy' does not exist" in refusal("input_ids=gone.npy")


def test_a_lone_array_goes_to_a_lone_input_and_is_never_guessed_at(tmp_path):
    np.save(tmp_path / "photo.npy", X.astype(">f4"))

    assert_same(read_inputs(tmp_path / "photo.npy", ONE), {"x": X})
    assert "input_ids=" in refusal(tmp_path / "photo.npy")


def test_a_files_name_matches_a_name_that_no_file_can_have(tmp_path):
    model = parse(
        '(float[N] "onnx::Add_0", float[N] "é/b") => (float[N] y) { y = Add("onnx::Add_0", "é/b") }'
    )
    np.save(tmp_path / "onnx__Add_0.npy", X)
    np.save(tmp_path / "e\u0301_b.npy", 2 * X)
    np.save(tmp_path / "y.npy", 3 * X)
    graph = onnxscope.load(model)

    assert_same(read_inputs(tmp_path, graph), {"onnx::Add_0": X, "é/b": 2 * X})
    assert_same(read_outputs(tmp_path, graph), {"y": 3 * X})


def test_positions_count_as_numbers(tmp_path):
    names = [f"v{at}" for at in range(12)]
    inputs = ", ".join(f"int64 {name}" for name in names)
    graph = onnxscope.load(parse(f"({inputs}) => (int64 y) {{ y = Max({', '.join(names)}) }}"))
    for at in range(12):
        save_tensor(tmp_path / f"input_{at}.pb", at, "another name")
    np.savez(tmp_path / "positional.npz", *range(12))

    expected = {name: np.array(at) for at, name in enumerate(names)}
    assert_same(read_inputs(tmp_path, graph), expected)
    assert_same(read_inputs(tmp_path / "positional.npz", graph), expected)


def test_test_data_may_hold_sequences_and_optionals(tmp_path):
    text = "(seq(float[N]) s, optional(float[N]) o) => (int64 y) { y = SequenceLength(s) }"
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_list([X, X], "s").SerializeToString())
    (tmp_path / "input_1.pb").write_bytes(numpy_helper.from_optional(None, "o").SerializeToString())

    feeds = read_inputs(tmp_path, onnxscope.load(parse(text)))

    assert (np.array(feeds["s"]).tolist(), feeds["o"]) == ([[1, 2], [1, 2]], None)


def test_safetensors_keeps_every_dtype(tmp_path):
    dtypes = ["bool", "int8", "uint16", "int64", "float16", "float64", ml_dtypes.bfloat16]
    arrays = {f"a{at}": np.arange(6).reshape(2, 3).astype(d) for at, d in enumerate(dtypes)}
    arrays |= {"scalar": np.array(1.5), "empty": np.zeros((0, 2))}
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors", {"format": "np"})

    assert_same(read_inputs(tmp_path / "in.safetensors", ONE), arrays)


@pytest.mark.parametrize("name", ["all.json", "all.jsonl", "list.ndjson"])
def test_one_of_several_samples_must_be_chosen(name, tmp_path):
    samples = [{"x": [0]}, {"x": [1, 2]}]
    lines = "\n\n".join(map(json.dumps, samples))
    (tmp_path / name).write_text(lines if name.endswith("l") else json.dumps(samples, indent=1))

    assert f"{name}#0" in refusal(tmp_path / name, ONE)
    assert_same(read_inputs(f"{tmp_path / name}#1", ONE), {"x": X})
    assert "no sample 2" in refusal(f"{tmp_path / name}#2", ONE)


@pytest.mark.parametrize(
    "form", ["polygraphy_outputs.json", "polygraphy_outputs_dir", "test_data_set_0"]
)
def test_saved_outputs_are_a_reference(form):
    graph, folder = (
        onnxscope.load(export_path("transformer_encoder")),
        FORMATS / "transformer_encoder",
    )
    run = onnxscope.run(graph, folder / "test_data_set_0")

    assert holds_tensors(folder / form)
    expected = read_outputs(folder / form, graph)
    assert list(expected) == ["y"]
    np.testing.assert_allclose(expected["y"], run["y"], atol=1e-5)


@pytest.mark.parametrize("name", ["model.pb", "model.json"])
def test_a_model_is_not_taken_for_tensors(name, tmp_path):
    onnx.save(onnx.load(export_path("lstm")), tmp_path / name)

    assert not holds_tensors(tmp_path / name)
    assert "is an ONNX model" in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (SAVED / "polygraphy_inputs_torch.json", "pickle. That is never loaded"),
        (FORMATS / "transformer_encoder/polygraphy_outputs.json", "Polygraphy's outputs"),
        (FORMATS / "not_models/pytorch_checkpoint.pt", "PyTorch checkpoint"),
        (FORMATS / "not_models/pytorch_checkpoint_legacy.pt", "PyTorch checkpoint"),
        (FORMATS / "not_models/bert_swapped_inputs.ort", ".ort format"),
        (FORMATS / "not_models", "holds no inputs"),
        (FORMATS / "absent.npz", "do not exist"),
    ],
)
def test_real_files_that_are_no_inputs_are_named(path, cause):
    assert cause in refusal(path)


def test_a_failed_polygraphy_run_is_no_reference():
    assert "no outputs" in refusal(SAVED / "polygraphy_outputs_empty.json", read=read_outputs)


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".json", ".jsonl", ".safetensors", ".pb"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("<!DOCTYPE html><html>".encode("utf-16"), "saved web page"),
    ],
)
def test_a_stand_in_is_named_whatever_it_is_called(suffix, content, cause, tmp_path):
    (path := tmp_path / f"in{suffix}").write_bytes(content)

    assert cause in refusal(path).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "path",
    [
        FIXTURES / "models/bert_swapped_inputs.inputs.npz",
        *(SAVED / name for name in ("inputs.json", "inputs.safetensors", "npy/input_ids.npy")),
        SAVED / "test_data_set_0/input_0.pb",
    ],
    ids=lambda path: path.suffix,
)
def test_a_cut_file_is_called_truncated(path, tmp_path):
    (tmp_path / path.name).write_bytes(path.read_bytes()[:-10])

    assert "it is truncated" in refusal(tmp_path / path.name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'x': [1]}", "double quotes"),
        ('{"x": [1],\n "x": [2]}', "'x' twice"),
        ('{"x":\n [1, nan]}', "line 2, column 6"),
        ('{"x": [1, null]}', "'x'[1] is None"),
        ('{"x": [1, "2,5"]}', "'x'[1] is '2,5'"),
        ('{"x": [[1], [1, 2]]}', "differ in length"),
        ("[" * 40 + "]" * 40, "more than 32 deep"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_gets_its_place_and_cause(text, cause, tmp_path):
    (tmp_path / "in.json").write_text(text)

    assert cause in refusal(tmp_path / "in.json", ONE)


def test_pickles_and_external_data_are_never_followed(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{}], object))
    tensor = numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(tensor, "in.npz")
    (tmp_path / "x.pb").write_bytes(tensor.SerializeToString())

    assert "never loaded" in refusal(tmp_path / "in.npz", ONE)
    assert "in another file" in refusal(tmp_path / "x.pb", ONE)


def test_a_header_that_claims_terabytes_allocates_nothing(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)

    assert "needs 4,000,000,000,128" in refusal(tmp_path / "x.npy", ONE)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_layout_of_an_array_reads_the_same(save, tmp_path):
    grid = np.arange(6).reshape(2, 3)
    arrays = {"columns": np.asfortranarray(grid), "scalar": np.array(2.0), "empty": grid[:0]}
    save(tmp_path / "in.npz", **arrays, text=["é", ""])

    expected = {**arrays, "text": np.array(["é", ""], object)}
    assert_same(read_inputs(tmp_path / "in.npz", ONE), expected)


def test_a_second_array_in_an_npy_is_not_dropped(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, -X)
    assert "several arrays" in refusal(tmp_path / "x.npy", ONE)
