"""Images, text, audio, tables and raw bytes become the tensors that their usual libraries make."""

import contextlib
import json
import os
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import soundfile
import tokenizers
from PIL import Image

import onnxscope
from onnxscope import Inputs, OnnxscopeError
from tests.support.commands import onnxscope_json
from tests.support.models import export_path, parse
from tests.support.programs import decoder
from tests.support.runtimes import NEW_TOKENIZERS, environment_with

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def taking(*inputs):
    first = inputs[0]
    type, name = first.rsplit(" ", 1)
    return parse(f"({', '.join(inputs)}) => ({type} y) {{ y = Identity({name}) }}")


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def fed(model, inputs):
    return onnxscope.run(model, inputs).inputs


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "cat.png")
    return tmp_path / "cat.png"


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("raw", PIXELS),
        ("unit", PIXELS / 255),
        ("signed", PIXELS / 127.5 - 1),
        ("imagenet", (PIXELS / 255 - MEAN) / STD),
    ],
)
def test_an_image_is_scaled_and_laid_out_as_the_model_takes_it(photo, how, expected):
    first = fed(taking("float[N,3,8,12] x"), Inputs(photo, preprocess=how))["x"]
    last = fed(taking("float[1,H,W,3] x"), Inputs(Image.open(photo), preprocess=how))["x"]
    np.testing.assert_allclose(first[0], expected.transpose(2, 0, 1), atol=1e-5)
    np.testing.assert_allclose(last[0], expected, atol=1e-5)


def test_the_scale_of_an_image_is_asked_for_and_then_told(photo, tmp_path):
    model = saved(taking("float[N,3,6,6] x"), tmp_path)
    for command in ("debug", "sweep"):
        status, report = onnxscope_json(command, model, photo, "--json")
        assert status == 2 and "--preprocess" in report["error"]
        status, report = onnxscope_json(command, tmp_path, photo, "--preprocess=unit", "--json")
        assert status == 0 and "resized to 6 x 6" in report["notes"][0]
    assert fed(taking("uint8[1,8,12,3] x"), photo)["x"].tobytes() == PIXELS.tobytes()


@pytest.mark.parametrize("kind", ["ViT", "ConvNext", "CLIP"])
def test_a_preprocessor_config_gives_what_transformers_gives(photo, tmp_path, kind):
    import transformers

    settings = {
        "ViT": {"size": {"height": 6, "width": 6}},
        "ConvNext": {"size": {"shortest_edge": 6}},
        "CLIP": {"size": {"shortest_edge": 6}, "crop_size": {"height": 6, "width": 6}},
    }[kind]
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path)
    expected = processor(Image.open(photo), return_tensors="np")["pixel_values"]
    got = fed(saved(taking("float[N,3,H,W] x"), tmp_path), photo)["x"]
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_photo_on_its_side_and_16_bit_gray_are_read_as_they_look(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    assert (fed(taking("uint8[1,H,W,3] x"), tmp_path / "turned.png")["x"] == PIXELS).all()
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert (fed(taking("uint8[1,1,H,W] x"), tmp_path / "deep.png")["x"] == PIXELS[..., 0]).all()


def test_a_folder_of_images_is_a_batch_or_a_sweep(photo, tmp_path):
    Image.fromarray(PIXELS[::-1]).save(tmp_path / "dog.bmp")
    (tmp_path / "labels.json").write_text("{}")
    model = taking("uint8[N,8,12,3] x")
    assert (fed(model, tmp_path)["x"] == [PIXELS, PIXELS[::-1]]).all()
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:60])
    results = onnxscope.sweep(model, tmp_path)
    assert results.total == 3 and [group.count for group in results.groups] == [1]
    assert "cut.png" in results.groups[0].finding.message


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [
        ("PIL.Image", "cat.png", "images"),
        ("soundfile", "a.wav", "audio"),
        ("tokenizers", "a.txt", "text"),
    ],
)
def test_a_missing_library_gives_its_install_command(photo, module, name, extra, monkeypatch):
    soundfile.write(photo.with_name("a.wav"), np.zeros(8), 8000)
    photo.with_name("a.txt").write_text("some text")
    monkeypatch.setitem(sys.modules, module, None)
    model = taking("uint8[1,8,12,3] x", "int64[1,S] input_ids", "float[1,T] audio")
    with pytest.raises(OnnxscopeError, match=rf"pip install 'onnxscope\[{extra}\]'"):
        fed(model, Inputs(photo.with_name(name), tokenizer=photo.parent))


@pytest.fixture
def tokenizer(tmp_path):
    words = {"[UNK]": 0, "[PAD]": 1, "a": 2, "cat": 3, "sat": 4}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    made.enable_truncation(2)
    made.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


def test_text_is_tokenized_whole_by_the_tokenizer_beside_the_model(tokenizer, tmp_path):
    model = saved(taking("int32[B,S] input_ids", "int64[B,S] attention_mask"), tmp_path)
    (tmp_path / "a.txt").write_text("a cat\nsat\n", encoding="utf-8-sig")
    for given in ("a cat sat", "text=a cat sat", {"text": "a cat sat"}, tmp_path / "a.txt"):
        assert fed(model, given)["input_ids"].tolist() == [[2, 3, 4]]
    batch = fed(model, ["cat", "a cat"])
    assert batch["input_ids"].tolist() == [[3, 1], [2, 3]]
    assert batch["attention_mask"].tolist() == [[1, 0], [1, 1]]
    for samples in (tmp_path / "a.txt", ["cat", "a cat"]):
        results = onnxscope.sweep(model, samples)
        assert (results.total, results.groups) == (2, ())
    for mistyped in ("inputs", "my inputs.npz"):
        with pytest.raises(OnnxscopeError, match="do not exist"):
            fed(model, mistyped)
    with pytest.raises(OnnxscopeError, match="--tokenizer"):
        fed(onnx.load(model), "a cat")


@pytest.mark.network
def test_text_reads_the_same_with_version_1_of_tokenizers(tokenizer, tmp_path):
    text = "(int64[B,S] input_ids) => (int64[B,S] y) { y = Gather(table, input_ids) }"
    model = saved(parse(text, table=np.arange(4)), tmp_path)
    (tmp_path / "t.csv").write_text("text\ncat\ncat a sat\n")
    packages = next(environment_with(NEW_TOKENIZERS).glob("lib/*/site-packages"))
    path = os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")])
    _, report = onnxscope_json(
        "debug", model, tmp_path / "t.csv", "--json", env=os.environ | {"PYTHONPATH": path}
    )
    assert report["findings"][0]["sources"][0]["index"] == [1, 2]


def test_a_damaged_tokenizer_is_named(tokenizer, tmp_path):
    tokenizer.write_text("{")
    with pytest.raises(OnnxscopeError, match="Cannot read the tokenizer"):
        fed(saved(taking("int64[B,S] input_ids"), tmp_path), "a cat")


def test_a_tables_column_of_text_is_tokenized_row_by_row(tokenizer, tmp_path):
    text = "(int64[B,S] input_ids) => (int64[B,S] y) { y = Gather(table, input_ids) }"
    model = saved(parse(text, table=np.arange(4)), tmp_path)
    (tmp_path / "t.csv").write_text("label,Text\n1,cat\n0,a cat sat\n")
    assert fed(model, tmp_path / "t.csv")["input_ids"].tolist() == [[3, 1, 1], [2, 3, 4]]
    for table in (tmp_path / "t.csv", pd.read_csv(tmp_path / "t.csv")):
        assert [group.samples for group in onnxscope.sweep(model, table).groups] == [(1,)]


def test_fill_gives_a_decoder_empty_caches(tokenizer):
    model = export_path("decoder_with_past")
    report = onnxscope.diagnose(model, Inputs("a cat sat", tokenizer=tokenizer, fill=True))
    caches = [value for value in report.run.inputs.values() if value.ndim == 4]
    assert report.ok and caches and all(len(c) == 1 and c.size == 0 for c in caches)
    assert any(note.startswith("Generated") for note in report.notes)


def test_text_alone_for_a_decoder_points_to_fill(tokenizer, caplog):
    fed(decoder(), Inputs("a cat", tokenizer=tokenizer))
    assert "--fill" in caplog.text


def test_fill_takes_its_sizes_from_the_inputs_that_are_given():
    model = taking("float[B,S] x", "int64[B,S] mask", "float[batch,2] state")
    feeds = fed(model, Inputs({"x": np.zeros((5, 7), np.float32)}, fill=True))
    assert (feeds["mask"].shape, feeds["state"].shape, feeds["x"].any()) == ((5, 7), (5, 2), False)


def test_audio_is_mixed_and_resampled_to_the_models_rate(tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    soundfile.write(tmp_path / "a.wav", np.stack([tone(44100)] * 2, axis=1), 44100)
    model = saved(taking("float[B,T] audio", "int64 sr"), tmp_path)
    assert fed(model, tmp_path / "a.wav")["sr"] == 44100
    (tmp_path / "preprocessor_config.json").write_text('{"sampling_rate": 16000}')
    report = onnxscope.diagnose(model, tmp_path / "a.wav")
    np.testing.assert_allclose(report.run.inputs["audio"], [tone(16000)], atol=1e-3)
    assert report.ok and "44,100 to 16,000 Hz" in report.notes[0]


def test_raw_bytes_take_the_declared_type(tmp_path):
    values = np.arange(12, dtype=np.int16)
    values.tofile(tmp_path / "x.bin")
    np.float32([1, 2]).tofile(tmp_path / "z.bin")
    feeds = fed(taking("int16[B,S,3] x", "float[2] z"), tmp_path)
    assert (feeds["x"] == values.reshape(1, 4, 3)).all() and feeds["z"].tolist() == [1, 2]
    with pytest.raises(OnnxscopeError, match=r"has 24 bytes.* a multiple of 20"):
        fed(taking("float[N,5] x"), tmp_path / "x.bin")


TABLE = "city,age,fare,label\nParis,31,7.25,1\nKöln,4,,0\n"
COLUMNS = taking("float[N,1] fare", "int64[N,1] age", "string[N,1] city")


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace("7.25", '"7,25"'),
        "Passengers, 2024,,\n,,,\n" + TABLE.replace("\nK", "\n\n,,,\nK"),
        "sep=;\n" + TABLE.replace(",", "; ").replace("age", "Age"),
    ],
)
def test_a_spreadsheets_csv_reads_as_a_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    feeds = fed(COLUMNS, tmp_path / "t.csv")
    np.testing.assert_array_equal(feeds["fare"], [[7.25], [np.nan]])
    assert (feeds["age"].tolist(), feeds["city"].tolist()) == ([[31], [4]], [["Paris"], ["Köln"]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("7.25", "7,25"), "line 2 has 5 cells"),
        (TABLE.replace("7.25", "$7"), r"'fare', line 2 has '\$7'"),
        (TABLE.replace("31", "31.5"), "'31.5', which int64 cannot hold"),
        (TABLE.replace(",", ";").replace("7.25", "1.250"), "decimals or group thousands"),
    ],
)
def test_a_cell_in_doubt_is_named(tmp_path, text, cause):
    (tmp_path / "t.csv").write_bytes(text.encode())
    with pytest.raises(OnnxscopeError, match=cause):
        fed(COLUMNS, tmp_path / "t.csv")


def test_a_txt_file_is_a_table_for_a_model_that_reads_no_text(tmp_path):
    (tmp_path / "t.txt").write_text(TABLE.replace(",", "\t"), encoding="utf-16")
    assert fed(COLUMNS, tmp_path / "t.txt")["age"].tolist() == [[31], [4]]


def test_a_column_without_a_name_is_told_by_its_place(tmp_path, caplog):
    pd.DataFrame({"fare": [1.5], "age": [3], "city": ["Paris"]}).to_csv(tmp_path / "t.csv")
    fed(COLUMNS, tmp_path / "t.csv")
    assert caplog.messages[0].endswith("left out: column 1.")


def test_a_note_never_carries_a_files_control_characters(tmp_path, caplog):
    (tmp_path / "t.csv").write_text(TABLE.replace("label", "\x1b[2J"), encoding="utf-8")
    fed(COLUMNS, tmp_path / "t.csv")
    assert "left out" in caplog.messages[0] and "\x1b" not in caplog.messages[0]


def test_a_tables_columns_go_in_order_into_one_matrix(tmp_path):
    frame = pd.DataFrame({"b": [1.5, 2.5, 3.5], "a": [4, 5, 6]})
    frame.to_csv(tmp_path / "indexed.csv")
    frame.to_csv(tmp_path / "bare.csv", header=False, index=False)
    model = taking("float[N,2] x")
    for table in (frame, tmp_path / "indexed.csv", tmp_path / "bare.csv"):
        assert (fed(model, table)["x"] == frame.to_numpy()).all()
        assert onnxscope.sweep(model, table).total == 3
    assert fed(model, f"{tmp_path}/bare.csv#1")["x"].tolist() == [[2.5, 5]]
    with pytest.raises(
        OnnxscopeError, match="takes 2 columns, and the table has 3: b, a and label"
    ):
        fed(model, frame.assign(label=0))


def test_json_lines_may_lack_the_batch_axis_and_have_other_columns(tmp_path):
    rows = [{"ids": [1, 2, 3], "age": 3, "label": "x"}, {"idz": [1], "age": 3}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = taking("int64[B,S] ids", "float[B,1] age")
    feeds = fed(model, f"{tmp_path}/rows.jsonl#0")
    assert {name: value.tolist() for name, value in feeds.items()} == {
        "ids": [[1, 2, 3]],
        "age": [[3]],
    }
    results = onnxscope.sweep(model, tmp_path / "rows.jsonl")
    assert [group.count for group in results.groups] == [1]
    assert any("left out: label" in note for note in results.notes)


def test_json_lines_name_their_columns_as_a_table_does(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"Mean age": 3, "n": 1}\n{"Mean age": 4, "n": 2}\n')
    feeds = fed(taking("float[B,1] mean_age", "float[B,1] n"), f"{tmp_path}/rows.jsonl#1")
    assert feeds["mean_age"].tolist() == [[4]]


def test_a_positional_npz_reads_the_same_by_path_and_loaded(tmp_path):
    np.savez(tmp_path / "in.npz", np.ones(2, np.float32), np.zeros(2, np.float32))
    with contextlib.closing(np.load(tmp_path / "in.npz")) as loaded:
        feeds = fed(taking("float[2] a", "float[2] b"), loaded)
    assert (feeds["a"].tolist(), feeds["b"].tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("name", "type", "data", "values"),
    [
        ("F8_E4M3FNUZ", "float8e4m3fnuz", b"\x40\x48", [1, 2]),
        ("F8_E5M2FNUZ", "float8e5m2fnuz", b"\x40\x44", [1, 2]),
        ("F8_E8M0", "float8e8m0", b"\x7f\x80", [1, 2]),
        ("F4", "float4e2m1", b"\x42", [1, 2]),
    ],
)
def test_every_narrow_float_of_safetensors_is_read(name, type, data, values, tmp_path):
    header = json.dumps({"x": {"dtype": name, "shape": [2], "data_offsets": [0, len(data)]}})
    path = tmp_path / "in.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
    model = parse(f"({type}[2] x) => ({type}[2] y) {{ y = Identity(x) }}", opset=24, ir_version=12)
    assert fed(model, path)["x"].astype(float).tolist() == values


def test_a_folder_that_holds_one_model_is_that_model(tmp_path):
    (tmp_path / "onnx").mkdir()
    path = saved(taking("float[2] x"), tmp_path / "onnx")
    (tmp_path / "config.json").write_text("{}")
    assert onnxscope.load(tmp_path).path == path
    assert onnxscope.compare(path, tmp_path, {"x": [1, 2]}).match
    path.with_name("other.onnx").write_bytes(path.read_bytes())
    with pytest.raises(OnnxscopeError, match=r"several models: model.onnx and other.onnx"):
        onnxscope.load(tmp_path)
