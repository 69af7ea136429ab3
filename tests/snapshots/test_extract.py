import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt
from onnx import numpy_helper

import onnxscope
from onnxscope.snapshots.reproduction import verification
from tests.support.models import case_files, export_inputs, export_path, parse, plain_run

WITHOUT_ONNXSCOPE = "import runpy, sys; sys.modules['onnxscope'] = None; runpy.run_path('repro.py')"
TABLE = np.random.default_rng(0).random((500, 8), "f")
WORDS = np.array([f"secret {at} " * 20 for at in range(100)], object)
LOOP = """(int64 n, int64[1] i) => (float[500,8] last, float[N,1,8] y) {
    [loop] last, y = Loop(n, "", table) <body = body (int64 at, bool go, float[500,8] carried)
        => (bool more, float[500,8] same, float[1,8] row) {
        more = Identity(go)  same = Identity(carried)  j = Add(i, at)
        [lookup] row = Gather(carried, j)
    }>
}"""


def bytes_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def inputs_in(folder):
    protos = map(onnx.load_tensor, sorted(folder.glob("test_data_set_0/input_*.pb")))
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


def ops_in(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def test_the_demo_becomes_one_gather_that_fails_the_same_way(demo, tmp_path, monkeypatch):
    folder, tried, run = tmp_path / "repro", [], verification.run_untouched
    monkeypatch.setattr(verification, "run_untouched", lambda *a: tried.append(a[0]) or run(*a))
    made = onnxscope.extract(demo, folder)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_ONNXSCOPE], cwd=folder, capture_output=True, text=True
    )

    assert made.verified
    assert [len(graph.nodes) for graph in tried] == [1]
    assert ops_in(folder) == ["Gather"]
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert inputs_in(folder)["attention_mask"].tolist() == [[1] * 6]
    assert done.returncode == 1
    assert demo.run.failure.message in done.stderr
    report = (folder / "report.md").read_text(encoding="utf-8")
    assert demo.run.failure.message in report
    assert demo.findings[0].cause in report
    assert str(tmp_path) not in report


@pytest.mark.parametrize(
    ("case", "symptom", "most_nodes"),
    [
        ("bad_id_in_a_loop", "error", 1),
        ("bad_constant_in_a_function", "error", 1),
        ("no_kernel_for_double", "error", 1),
        ("opset_too_new", "error", 1),
        ("three_bad_feeds", "error", 4),
        ("stale_value_info", "error", 6),
        ("fp16_overflow", "non_finite", 1),
    ],
)
def test_each_kind_of_fault_is_reproduced(tmp_path, case, symptom, most_nodes):
    model, inputs = case_files(case)
    made = onnxscope.extract(model, tmp_path, inputs=inputs)
    assert (made.verified, made.symptom) == (True, symptom)
    assert len(made.nodes) <= most_nodes


def test_a_large_table_keeps_its_size_and_not_its_values(tmp_path):
    table = np.random.default_rng(0).random((5000, 64), "f")
    model = parse("(int64[N] ids) => (float[N,64] y) { y = Gather(table, ids) }", table=table)
    made = onnxscope.extract(onnxscope.run(model, {"ids": np.array([1, 5000])}), tmp_path)

    assert (made.verified, made.zeroed) == (True, ("table",))
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    with pytest.raises(Exception, match=r"idx=5000 .*\[-5000,4999\]"):
        plain_run(tmp_path / "model.onnx", inputs_in(tmp_path))


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        (LOOP, {"n": 5, "i": [498]}),
        ("(int64[1] i) => (string[1] y) { y = Gather(words, i) }", {"i": [100]}),
        (
            "(int64[1] a, int64[1] i) => (float[1,8] y) { t = Slice(table, a, i) y = Gather(t, i) }",
            {"a": [0], "i": [400]},
        ),
        (
            "(int64 i) => (float[1,8] y) { rows = SplitToSequence(table) y = SequenceAt(rows, i) }",
            {"i": 500},
        ),
        ("(float[1] x) => (int64[500,8] y) { y = Add(table, x) }", {"x": [np.e]}),
    ],
    ids=["carried", "strings", "a part", "a sequence", "the whole model"],
)
def test_no_form_of_a_large_table_is_shipped(tmp_path, text, inputs):
    made = onnxscope.extract(parse(text, table=TABLE, words=WORDS), tmp_path, inputs=inputs)

    assert made.verified
    assert made.zeroed
    assert TABLE[7].tobytes() not in bytes_in(tmp_path)
    assert b"secret" not in bytes_in(tmp_path)


@pytest.mark.parametrize("weights", [True, False])
def test_bodies_and_functions_lose_their_tables_and_source_paths(reopened, tmp_path, weights):
    model = parse(
        """(bool c, int64[1] i) => (float[1,8] y) {
            [choice] y = If(c) <
                then_branch = yes () => (float[1,8] a) { a = my.Lookup(table, i) },
                else_branch = no () => (float[1,8] b) { b = Gather(other, i) }>
        }
        <domain: "my", opset_import: ["": 18]> Lookup (t, at) => (row) { row = Gather(t, at) }""",
        domains=["my"],
    )
    yes, no = (attribute.g for attribute in model.graph.node[0].attribute)
    yes.initializer.append(numpy_helper.from_array(TABLE, "table"))
    no.node.insert(0, onnx.helper.make_node("Constant", [], ["other"], value=yes.initializer[0]))
    function = model.functions[0]
    for part in (yes, *yes.node, *yes.output, *yes.initializer, function, *function.node):
        part.doc_string = "/secret/model.py"
        part.metadata_props.add(key="stack_trace", value="/secret/model.py")
    snapshot = reopened(onnxscope.run(model, {"c": True, "i": [500]}), weights=weights)

    made = onnxscope.extract(snapshot, tmp_path / "repro", node="choice")

    assert (made.verified, set(made.zeroed)) == (True, {"table", "other"})
    assert TABLE[7].tobytes() not in bytes_in(made.path)
    assert b"secret" not in bytes_in(made.path)


def test_a_node_or_an_address_chooses_as_its_name_does(tmp_path):
    run = onnxscope.run(parse(LOOP, table=TABLE), {"n": 3, "i": [10]})
    lookup = run.graph.node("lookup")
    for choice, index in ((lookup, 10), ([lookup], 10), (run.graph.address("row@2"), 12)):
        made = onnxscope.extract(run, tmp_path, node=choice)
        assert (made.nodes, inputs_in(tmp_path)["j"].tolist()) == (("lookup",), [index])
    with pytest.raises(onnxscope.OnnxscopeError, match="by its name"):
        onnxscope.extract(run, tmp_path, node=3)


def test_a_weight_that_healthy_nodes_lack_is_named(reopened, tmp_path):
    model = parse("(float[1,500] x) => (float[1,8] y) { y = MatMul(x, table) }", table=TABLE)
    snapshot = reopened(onnxscope.run(model, {"x": np.ones((1, 500), "f")}), weights=False)
    with pytest.raises(onnxscope.OnnxscopeError, match="lacks 'table'"):
        onnxscope.extract(snapshot, tmp_path / "repro", node="y")


def test_a_folder_that_cannot_be_is_refused(demo, tmp_path):
    with pytest.raises(onnxscope.OnnxscopeError, match="Cannot write"):
        onnxscope.extract(demo, tmp_path / ("x" * 300))


def test_a_table_whose_values_are_the_fault_is_kept(tmp_path):
    indices = np.arange(1000)
    model = parse("(float[N] x) => (float[1000] y) { y = Gather(x, indices) }", indices=indices)
    made = onnxscope.extract(onnxscope.run(model, {"x": np.ones(999, "f")}), tmp_path)
    assert (made.verified, made.zeroed) == (True, ())


def test_a_snapshot_without_weights_still_gives_a_reproduction(reopened, demo, tmp_path):
    made = onnxscope.extract(reopened(demo, weights=False), tmp_path / "repro")
    assert made.verified
    assert made.zeroed == demo.run.failure.node.inputs[:1]


def test_what_does_not_fail_alike_is_not_called_verified(reopened, demo, tmp_path):
    made = onnxscope.extract(reopened(demo, values=False), tmp_path / "repro")
    assert not made.verified
    assert "does **not** show" in (tmp_path / "repro/report.md").read_text(encoding="utf-8")


def test_a_crash_is_reproduced(tmp_path):
    model = parse("(int32[1] a, int32[1] b) => (int32[1] y) { c = Identity(a) y = Div(c, b) }")
    inputs = {"a": np.array([-(2**31)], "i4"), "b": np.array([-1], "i4")}
    report = onnxscope.diagnose(model, inputs, isolate=True)
    if report.run.failure is None or report.run.failure.stage != "crash":
        pytest.skip("This processor does not trap on that division.")
    made = onnxscope.extract(report, tmp_path)
    assert (made.verified, made.symptom, ops_in(tmp_path)) == (True, "crash", ["Div"])


def test_a_range_comes_with_its_captured_inputs_and_outputs(tmp_path):
    run = onnxscope.run(export_path("unet"), export_inputs("unet"))
    nodes = [node for node in run.graph.nodes if not node.is_constant][1:4]
    made = onnxscope.extract(run, tmp_path, start=nodes[0].id, end=nodes[-1].outputs[0])
    outputs = plain_run(tmp_path / "model.onnx", inputs_in(tmp_path))

    assert made.verified
    assert made.nodes == tuple(node.id for node in nodes)
    for number, (name, value) in enumerate(outputs.items()):
        saved = onnx.load_tensor(tmp_path / f"test_data_set_0/output_{number}.pb")
        assert np.array_equal(numpy_helper.to_array(saved), run[name])
        assert np.allclose(value, run[name], atol=1e-5)


def test_a_mismatch_comes_with_the_references_output(tmp_path):
    text = "(float[3] x) => (float[3] y) { t = Neg(x) u = Mul(t, w) y = Abs(u) }"
    model, other = (parse(text, w=np.array([1, 2, last], "f")) for last in (3, 4))
    made = onnxscope.extract(onnxscope.compare(model, other, {"x": np.ones(3, "f")}), tmp_path)
    expected = onnx.load_tensor(tmp_path / "test_data_set_0/output_0.pb")

    assert (made.verified, made.symptom, ops_in(tmp_path)) == (True, "mismatch", ["Mul"])
    assert numpy_helper.to_array(expected).tolist() == [-1, -2, -4]


def test_sequences_maps_strings_and_narrow_dtypes_reach_the_script(tmp_path):
    run = onnxscope.run(export_path("sklearn_zipmap"), export_inputs("sklearn_zipmap"))
    assert onnxscope.extract(run, tmp_path / "a", start=run.graph.nodes[0].id).verified

    text = "(float[2] x, int64 i) => (float[2] y) { s = SequenceConstruct(x) y = SequenceAt(s, i) }"
    run = onnxscope.run(parse(text), {"x": np.ones(2, "f"), "i": np.array(3)})
    assert onnxscope.extract(run, tmp_path / "b").verified

    model = parse("(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }")
    run = onnxscope.run(model, {"x": np.array([1.5, -2], ml_dtypes.bfloat16)})
    assert onnxscope.extract(run, tmp_path / "c", node="y").verified


def test_names_stay_text_in_the_script_and_the_report(tmp_path):
    name = '"""\n```\n# <b>x</b> \x1b[2J'
    model = parse("(int64[1] ids) => (float[1] y) { y = Gather(w, ids) }", w=np.ones(2, "f"))
    model.graph.input[0].name = model.graph.node[0].input[1] = model.graph.node[0].name = name
    assert onnxscope.extract(onnxscope.run(model, {name: np.array([9])}), tmp_path).verified

    assert "<b>" not in (tmp_path / "repro.py").read_text(encoding="utf-8")
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "<b>" in report
    assert "\x1b" not in report
    assert "<b>" not in MarkdownIt().render(report)


def test_only_an_earlier_reproduction_is_replaced(demo, tmp_path, monkeypatch):
    folder = tmp_path / "repro"
    onnxscope.extract(demo, folder, node="/embeddings/word_embeddings/Gather")
    (folder / ".DS_Store").touch()
    onnxscope.extract(demo, folder)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert not list(folder.glob("*/output_*"))

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        onnxscope.extract(demo, folder)
    with pytest.raises(onnxscope.OnnxscopeError, match="no earlier reproduction"):
        onnxscope.extract(demo, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_choice_that_cannot_be_extracted_says_why(demo, tmp_path):
    first, last = demo.run.failure.node.id, demo.graph.nodes[-1].id
    healthy = onnxscope.run(export_path("unet"), export_inputs("unet"))
    for source, choice, words in (
        (healthy, {}, "no failure"),
        (demo, {"node": "/embeddings/Gathr"}, "Did you mean"),
        (demo, {"node": last}, "did not run"),
        (demo, {"start": last, "end": first}, "No path"),
    ):
        with pytest.raises(onnxscope.OnnxscopeError, match=words):
            onnxscope.extract(source, tmp_path / "repro", **choice)
    assert list(tmp_path.iterdir()) == []
