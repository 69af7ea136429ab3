"""Secrets are planted wherever a value can hide, and looked for as bytes and as text."""

import base64
import gzip
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxscope
from tests.snapshots.bits import bits
from tests.support.models import EXPORTS, export_inputs, export_path, parse

FORMATS = pytest.mark.parametrize("name", ["a.onnxscope", "a.html"])
CHANCE = np.random.default_rng(0)


def floats(*shape):
    return CHANCE.uniform(1, 2, shape).astype("f") * 100


def contents(path):
    """Every byte of the file that is about the model, with all packing undone."""
    if path.suffix == ".onnxscope":
        with zipfile.ZipFile(path) as archive:
            return b"\n".join(map(archive.read, archive.namelist()))
    parts = re.findall(r'id="onnxscope-([\w-]+)">([^<]*)<', path.read_text(encoding="utf-8"))
    data = b"\n".join(
        gzip.decompress(base64.b64decode(packed))
        for name, packed in parts
        if name not in ("plotly", "code")
    )
    inner = re.findall(rb'"\$buffer":"([^"]*)"', data)
    return b"\n".join([data, *map(base64.b64decode, inner)])


def traces_of(secret):
    """The ways in which each element may be spelled."""
    if isinstance(secret, str):
        return [secret.encode()]
    found = []
    for item in np.asarray(secret).flat:
        if isinstance(item, np.integer):
            found += [str(item).encode(), f"{item:,}".encode(), np.int64(item).tobytes()]
        else:
            found += [np.float32(item).tobytes(), np.float64(item).tobytes()]
            found += [repr(float(item))[:7].encode(), f"{item:.7g}".encode()]
    return [trace for trace in found if len(trace) >= 4 and not re.fullmatch(rb"[\d.]{4,6}", trace)]


def leaks(path, secrets):
    data = contents(path)
    return [name for name, secret in secrets.items() if any(t in data for t in traces_of(secret))]


def listed(array):
    return ", ".join(map(repr, array.ravel().tolist()))


@pytest.fixture(scope="module")
def planted():
    """A model with a secret in each hiding place, its report and a comparison, and the secrets."""
    s = {name: floats(4) for name in "bias constant list branch function sparse scale fill".split()}
    s |= {"table": floats(70, 4), "matrix": floats(4, 4), "argument": floats(1), "fill": floats(1)}
    s |= {"index": np.array([918273645]), "label": "secret-label", "doc": "secret-doc"}
    s |= {"leaves": floats(2), "changed": floats(4), "training": floats(4)}
    model = parse(
        f"""(float[1,4] x, int64[2] ids, bool flag) => (float[1,4] y, float[?,4] bad, string[2] word) {{
            rows = Gather(table, ids)
            turned = Transpose(rows)
            same = Identity(bias)
            wide = Cast<to = 11>(same)
            zeros = Sub(x, x)
            shown = Add(zeros, bias)
            hot = Constant<value = float[1,4] {{0, 1, 0, 0}}>()
            one_hot = Add(zeros, hot)
            picked = MatMul(one_hot, matrix)
            constant = Constant<value = float[4] {{{listed(s["constant"])}}}>()
            list = Constant<value_floats = [{listed(s["list"])}]>()
            size = Shape(x)
            filled = ConstantOfShape<value = float[1] {{{listed(s["fill"])}}}>(size)
            inner = If(flag) <
                then_branch = yes () => (float[4] a) {{
                    a = Constant<value = float[4] {{{listed(s["branch"])}}}>() }},
                else_branch = no () => (float[4] b) {{ b = Identity(bias) }}>
            called, passed = local.F<gain = {listed(s["argument"])}>(bias)
            scaled = ai.onnx.ml.Scaler<offset = [0.0, 0.0, 0.0, 0.0],
                scale = [{listed(s["scale"])}]>(x)
            word = ai.onnx.ml.LabelEncoder<keys_int64s = [1], values_strings = ["{s["label"]}"]>(ids)
            leaf = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
                nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
                nodes_values = [0.5, 0.0, 0.0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
                nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
                target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
                target_weights = [{listed(s["leaves"])}]>(x)
            product = MatMul(x, matrix)
            y = Sum(product, constant, list, inner, called, scaled, sparse)
            bad = Gather(table, index)
        }}
        <domain: "local", opset_import: ["": 18]>
        F <gain> (given) => (out, back) {{
            own = Constant<value = float[4] {{{listed(s["function"])}}}>()
            factor = Constant<value_float: float = @gain>()
            out = Mul(own, factor)
            back = Identity(given)
        }}""",
        domains=["local", "ai.onnx.ml"],
        **{name: s[name] for name in ("table", "matrix", "bias", "index")},
    )
    model.opset_import[2].version = 3
    positions = numpy_helper.from_array(np.arange(4))
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(s["sparse"], "sparse"), positions, [4]
    )
    model.graph.sparse_initializer.append(sparse)
    model.training_info.add().initialization.initializer.append(
        numpy_helper.from_array(s["training"])
    )
    model.doc_string = model.graph.node[0].doc_string = s["doc"]
    helper.set_model_props(model, {"classes": s["doc"]})
    other = onnx.ModelProto.FromString(model.SerializeToString())
    other.graph.initializer[2].CopyFrom(numpy_helper.from_array(s["changed"], "bias"))
    inputs = {"x": floats(1, 4), "ids": np.array([1, 5]), "flag": np.array(True)}
    report = onnxscope.diagnose(model, inputs)
    assert [failure.node.outputs for failure in report.run.failures] == [("bad",)]
    results = [report, onnxscope.infer_shapes(report.graph), onnxscope.compare(report.run, other)]
    return results, s


def test_the_search_finds_every_secret_in_a_whole_snapshot(planted, tmp_path):
    results, secrets = planted
    assert leaks(onnxscope.save(results, tmp_path / "a.onnxscope"), secrets) == list(secrets)
    assert len(leaks(onnxscope.save(results, tmp_path / "a.html"), secrets)) >= 10


@FORMATS
def test_no_weight_remains_without_weights(planted, tmp_path, name):
    results, secrets = planted
    path = onnxscope.save(results, tmp_path / name, weights=False)

    assert leaks(path, secrets) == []
    assert results[0].run["product"].tobytes() in contents(path)
    assert b"feature failed" not in contents(path)


@FORMATS
def test_nothing_remains_without_values(planted, tmp_path, name):
    results, secrets = planted
    computed = {key: results[0].run[key] for key in ("x", "product", "y", "scaled")}
    path = onnxscope.save(results, tmp_path / name, values=False)

    assert leaks(path, secrets | computed) == []
    assert b"feature failed" not in contents(path)


@FORMATS
def test_private_inputs_leave_a_public_model_whole(tmp_path, name):
    secrets = {"ids": np.array([3, 918273645]), "text": "secret-text"}
    model = parse(
        """(int64[2] ids, string[1] text) => (float[2,4] y, float[1] z) {
            y = Gather(table, ids)
            z = Cast<to = 1>(text) }""",
        table=(table := floats(5, 4)),
    )
    report = onnxscope.diagnose(model, {"ids": secrets["ids"], "text": np.array([secrets["text"]])})
    trace = {"id": secrets["ids"][1:], "text": secrets["text"]}
    path = onnxscope.save(report, tmp_path / name, values=False, weights=True)

    assert leaks(onnxscope.save(report, tmp_path / f"whole-{name}"), trace) == list(trace)
    assert leaks(path, trace) == []
    assert table.tobytes() in contents(path)


def test_a_blank_image_does_not_give_away_a_bias(tmp_path):
    secrets = {"kernel": floats(3, 1, 3, 3), "bias": floats(3)}
    text = "(float[1,1,8,8] x) => (float[1,3,6,6] y) { t = Conv(x, kernel, bias) y = Relu(t) }"
    run = onnxscope.run(parse(text, **secrets), {"x": np.zeros((1, 1, 8, 8), "f")})
    assert leaks(onnxscope.save(run, tmp_path / "a.onnxscope", weights=False), secrets) == []


def test_a_blank_input_does_not_give_away_the_bias_of_two_classes(tmp_path):
    secrets = {"matrix": floats(4, 2), "bias": np.array([123.456, -0.789], "f")}
    text = "(float[1,4] x) => (float[1,2] y) { y = Gemm(x, matrix, bias) }"
    run = onnxscope.run(parse(text, **secrets), {"x": np.zeros((1, 4), "f")})
    assert leaks(onnxscope.save(run, tmp_path / "a.onnxscope", weights=False), secrets) == []


def test_a_comparison_whose_hidden_output_differs_opens_again(reopened):
    text = "(float[4] x) => (float[4] y) { y = Mul(x, w) }"
    diff = onnxscope.compare(parse(text, w=floats(4)), parse(text, w=floats(4)), {"x": floats(4)})
    saved = reopened(diff, values=False).comparison
    assert (saved.match, saved.outputs["y"].snr_db) == (False, diff.outputs["y"].snr_db)


def test_a_sample_that_could_not_be_read_is_not_quoted(tmp_path):
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    results = onnxscope.sweep(model, [{"x": [1, "secret " * 20]}])
    path = onnxscope.save(results, tmp_path / "a.onnxscope", values=False)
    assert "secret" in results.findings[0].message
    assert leaks(path, {"text": "secret"}) == []


def test_it_says_what_it_lacks_and_keeps_the_diagnosis(reopened, demo):
    snapshot = reopened(demo, weights=False)
    table, indices = demo.run.failure.node.inputs

    assert re.fullmatch(r"\d+ weights", snapshot.left_out[0])
    assert snapshot.graph.faults == ()
    assert (table in snapshot.run, indices in snapshot.run) == (False, True)
    assert snapshot.findings[0].message == demo.findings[0].message
    assert snapshot.graph.tensor(table).declared == demo.graph.tensor(table).declared
    assert bits(snapshot.run[indices]) == bits(demo.run[indices])
    with pytest.raises(onnxscope.OnnxscopeError, match="left out"):
        snapshot.run[table]
    with pytest.raises(KeyError, match="would show a weight"):
        snapshot.run["/embeddings/word_embeddings/Gather_output_0"]
    assert reopened(snapshot.report, "b.onnxscope").left_out == snapshot.left_out


@pytest.mark.parametrize("export", [name for name in EXPORTS if name != "swin"])
def test_no_four_elements_of_a_real_models_weights_remain(reopened, tmp_path, export):
    run = onnxscope.run(export_path(export), export_inputs(export))
    snapshot = reopened(run, weights=False)
    data = contents(tmp_path / "a.onnxscope")
    weights = [t.value() for t in run.graph.index.tensors.values() if t.stored is not None]
    raw = [weight.tobytes() for weight in weights if weight.dtype == np.float32]
    pieces = {w[at : at + 16] for w in raw for at in range(0, len(w) - 15, 16)}
    pieces = {piece for piece in pieces if len(set(piece)) > 8}

    assert pieces.isdisjoint(data[at : at + 16] for at in range(len(data)))
    assert list(snapshot.graph.index.nodes) == list(run.graph.index.nodes)
    assert list(snapshot.graph.index.tensors) == list(run.graph.index.tensors)
    assert [n.scope for n in snapshot.graph.nodes] == [n.scope for n in run.graph.nodes]
