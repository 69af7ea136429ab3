import io
import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import onnxscope
from onnxscope.graph.io import loading, wire
from onnxscope.graph.io.writing import to_proto, write_model
from tests.support.damage import damaged
from tests.support.downloads import full_size_path
from tests.support.models import FIXTURES, export_inputs, export_path, parse, plain_run

WEIGHT = np.arange(40_000, dtype="float32").reshape(200, 200)
ROW = {"i": np.array([199])}


@pytest.fixture
def lazily(monkeypatch):
    """Treat every file as a large one."""
    monkeypatch.setattr(loading, "SMALL_FILE_BYTES", 0)


def lookup(weight=WEIGHT):
    return parse("(int64[1] i) => (float[1, N] y) { [g] y = Gather(w, i) }", w=weight)


def save_external(folder, location="w.data"):
    folder.mkdir(exist_ok=True)
    model = lookup()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_weights_in_constants_bodies_and_float_data_are_lazy_and_intact(lazily, tmp_path):
    model = parse(
        """(bool c) => (float[200, 200] y) {
            k = Constant<value = float {0}>()
            b = If(c) <then_branch = t () => (float[200, 200] r) { r = Neg(inner) },
                       else_branch = e () => (float[200, 200] s) { s = Neg(k) }>
            y = Sum(k, b, packed)
        }"""
    )
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(WEIGHT))
    model.graph.node[1].attribute[0].g.initializer.append(
        numpy_helper.from_array(2 * WEIGHT, "inner")
    )
    model.graph.initializer.append(
        helper.make_tensor("packed", 1, WEIGHT.shape, 4 * WEIGHT.ravel())
    )
    onnx.save(model, tmp_path / "m.onnx")
    graph, feeds = onnxscope.load(tmp_path / "m.onnx"), {"c": np.array(True)}

    assert graph.index.proto.ByteSize() < 2000
    np.testing.assert_array_equal(onnxscope.run(graph, feeds)["y"], 3 * WEIGHT)
    np.testing.assert_array_equal(plain_run(to_proto(graph), feeds)["y"], 3 * WEIGHT)
    assert onnxscope.diagnose(graph, feeds).findings == ()


@pytest.mark.parametrize(
    "replacement", [b"", lookup(-WEIGHT).SerializeToString()], ids=["cut", "same size"]
)
def test_overwriting_a_large_file_is_an_error_and_never_another_value(
    lazily, tmp_path, replacement
):
    path = tmp_path / "m.onnx"
    onnx.save(lookup(), path)
    graph = onnxscope.load(path)
    before = onnxscope.run(graph, ROW)
    path.write_bytes(replacement)

    np.testing.assert_array_equal(before["y"], WEIGHT[199:])
    with pytest.raises(onnxscope.OnnxscopeError, match="changed after the model was opened"):
        onnxscope.run(graph, ROW)


def test_a_small_file_survives_being_overwritten(tmp_path):
    onnx.save(lookup(), tmp_path / "m.onnx")
    graph = onnxscope.load(tmp_path / "m.onnx")
    onnx.save(lookup(-WEIGHT), tmp_path / "m.onnx")

    np.testing.assert_array_equal(onnxscope.run(graph, ROW)["y"], WEIGHT[199:])


def test_the_hugging_face_caches_links_work(tmp_path):
    blob = save_external(tmp_path / "blobs").rename(tmp_path / "blobs" / "1a2b")
    (tmp_path / "blobs" / "3c4d").write_bytes(WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(f"../../blobs/{blob.name}")
    (snapshot / "w.data").symlink_to("../../blobs/3c4d")

    report = onnxscope.diagnose(snapshot / "model.onnx", ROW)

    assert report.findings == ()
    np.testing.assert_array_equal(report.run["y"], WEIGHT[199:])


@pytest.mark.parametrize(
    "location", ["../secret", "sub/../../secret", "..\\secret", "ABSOLUTE", "link"]
)
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    secret = tmp_path / "secret"
    secret.write_bytes(WEIGHT.tobytes())
    path = save_external(tmp_path / "model", location.replace("ABSOLUTE", str(secret)))
    (tmp_path / "model" / "link").symlink_to(secret)

    with pytest.raises(onnxscope.OnnxscopeError, match="outside the model's folder"):
        onnxscope.load(path)


@pytest.mark.parametrize(("data", "why"), [(None, "is missing"), (b"1234", "too short")])
def test_a_model_without_its_data_opens_and_the_run_says_why(tmp_path, data, why):
    path = save_external(tmp_path)
    if data:
        (tmp_path / "w.data").write_bytes(data)

    failure = onnxscope.run(path, ROW).failure

    assert (failure.node.id, failure.stage) == ("g", "graph")
    assert why in failure.message


def test_a_model_over_two_gigabytes_runs(tmp_path):
    path, rows = save_external(tmp_path), 2_800_000
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[0] = rows
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "w.data").open("wb") as file:  # Sparse: it takes no room on disk.
        file.seek((rows - 1) * 800)
        file.write(WEIGHT[7].tobytes())

    run = onnxscope.run(path, {"i": np.array([rows - 1])})

    np.testing.assert_array_equal(run["y"], WEIGHT[7:8])


def test_a_model_that_is_too_large_for_one_file_is_written_with_external_data(
    monkeypatch, tmp_path
):
    monkeypatch.setattr("onnxscope.graph.io.writing.MOST_INLINE_BYTES", 0)
    write_model(onnxscope.load(lookup()), tmp_path / "out.onnx")

    assert sorted(os.listdir(tmp_path)) == ["out.onnx", "out.onnx.data"]  # noqa: PTH208
    np.testing.assert_array_equal(plain_run(tmp_path / "out.onnx", ROW)["y"], WEIGHT[199:])


@pytest.mark.network
def test_opening_kokoro_adds_under_150_mb():
    script = (
        "import sys, psutil, resource; from onnxscope import load; "
        "before = psutil.Process().memory_info().rss; graph = load(sys.argv[1]); "
        "peak = [l for l in open('/proc/self/status') if l.startswith('VmHWM')][0]; "
        "print(int(peak.split()[1]) * 1024 - before)"
    )
    if sys.platform != "linux":
        pytest.skip("reads the peak from /proc")
    added = subprocess.check_output([sys.executable, "-c", script, full_size_path("kokoro")])

    assert int(added) < 150e6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (export_path("lstm").read_bytes()[:20_000], "truncated: it has 20,000 bytes"),
        (export_path("lstm").read_bytes()[:-4], "truncated"),
        (b"hello, world\n", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "saved web page"),
        (b"\x14\0\0\0ORTM\0\0", ".ort format"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (numpy_helper.from_array(WEIGHT).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("small_bytes", [0, 10**7])
def test_a_file_that_is_no_model_is_named_for_what_it_is(
    monkeypatch, tmp_path, small_bytes, content, cause
):
    monkeypatch.setattr(loading, "SMALL_FILE_BYTES", small_bytes)
    (tmp_path / "m.onnx").write_bytes(content)

    with pytest.raises(onnxscope.OnnxscopeError, match=cause):
        onnxscope.load(tmp_path / "m.onnx")


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["scripted_loop", "unet", "sklearn_zipmap"]),
    st.randoms(use_true_random=True),
    st.booleans(),
)
def test_a_damaged_model_opens_or_gets_a_clear_error(name, draws, scan):
    data = bytearray(export_path(name).read_bytes())
    for _ in range(draws.randint(1, 4)):
        at = draws.randrange(min(len(data), 5000))
        data[at : at + draws.choice([0, 1, 1, 1, 9])] = draws.randbytes(draws.choice([1, 1, 1, 4]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "SMALL_FILE_BYTES", 0 if scan else 10**7)
        try:
            graph = onnxscope.load(bytes(data))
            texts = [
                str(graph),
                *map(str, graph.walk()),
                str(onnxscope.run(graph, export_inputs(name), isolate=True)),
            ]
        except onnxscope.OnnxscopeError as error:
            texts = [str(error)]
    assert all(texts)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bert_swapped_inputs.ort", ".ort format"),
        ("pytorch_checkpoint.pt", "a PyTorch checkpoint"),
        ("pytorch_checkpoint_legacy.pt", "a PyTorch checkpoint"),
    ],
)
def test_real_files_of_other_tools_are_named(name, cause):
    with pytest.raises(onnxscope.OnnxscopeError, match=cause):
        onnxscope.load((FIXTURES / "formats" / "not_models" / name).read_bytes())


TEXT_FORMATS = {"json": ".JSON", "textproto": ".Pbtxt", "onnxtxt": ".onnxtxt"}


def as_text(model, format):
    return onnx.serialization.registry.get(format).serialize_proto(model).decode()


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_model_loads_from_each_text_format(format, encoding, tmp_path):
    comment = "" if format == "json" else "# Modèle {\n" * 500
    text = comment + as_text(lookup(WEIGHT[:, :3]), format)
    path = tmp_path / f"mon modèle{TEXT_FORMATS[format]}"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))

    np.testing.assert_array_equal(onnxscope.run(path, ROW)["y"], WEIGHT[199:, :3])


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_damaged_text_model_opens_or_gets_a_clear_error(format):
    data, draws, errors = as_text(nested_ifs(2), format).encode(), random.Random(0), []
    for _ in range(300):
        try:
            str(onnxscope.load(damaged(data, draws)))
        except onnxscope.OnnxscopeError as error:
            errors.append(str(error))
    assert errors and max(map(len, errors)) < 1500


def nested_ifs(depth):
    model = parse("(bool c) => (bool y) { y = Not(c) }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"r{level}"])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = f"body{level}"
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested_ifs(40),
        lambda: b"<ir_version: 8> g (" + b"seq(" * 10**6,
        lambda: b"<ir_version: 8> g () => () {" + b"y = If<b = g () => () {" * 10**5,
        lambda: b"graph {" + b"node { attribute { g {" * 10**5,
    ],
)
def test_nesting_past_the_limit_is_refused(make):
    assert onnxscope.load(nested_ifs(30)).nodes
    with pytest.raises(onnxscope.OnnxscopeError, match="nested"):
        onnxscope.load(make())


def test_the_scanner_agrees_with_protobuf_on_damaged_bytes():
    data, draws, compared = lookup(WEIGHT[:6]).SerializeToString(), random.Random(0), 0
    for _ in range(2000):
        broken = damaged(data[:150], draws) + data[150:]
        try:
            light = wire.without_weights(io.BytesIO(broken), len(broken))
            scanned, parsed = map(onnx.ModelProto.FromString, (light, broken))
        except (wire.MalformedError, DecodeError):
            continue
        compared += 1
        assert scanned.graph.node == parsed.graph.node
        assert len(scanned.graph.initializer) == len(parsed.graph.initializer)
    assert compared > 20


def test_a_name_that_starts_with_a_tilde_is_a_plain_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), "~no such user.onnx")

    saved = onnxscope.save(onnxscope.load("~no such user.onnx"), "~no such user.onnxscope")

    assert len(onnxscope.load_snapshot(saved).graph.nodes) == 1
