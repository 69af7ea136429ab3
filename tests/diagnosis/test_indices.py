import numpy as np
import pytest

from tests.support.downloads import full_size_inputs, full_size_path
from tests.support.findings import blamed, only_finding
from tests.support.models import export_inputs, export_path, parse

TABLE = np.ones((10, 4), "float32")
SCALARS = {"zero": np.array(0), "one": np.array(1)}


def tokens(length):
    return dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, length), "int64"))


def lookup(inputs, nodes, **stored):
    return parse(
        f"({inputs}) => (y) {{ {nodes} y = Gather(table, i) }}", table=TABLE, **SCALARS, **stored
    )


@pytest.mark.network
def test_one_bad_id_in_minilm_is_named_and_not_taken_for_a_swap():
    feeds = full_size_inputs("minilm")
    feeds["input_ids"][1, 5] = 40_000

    finding = only_finding(full_size_path("minilm"), feeds)

    assert (blamed(finding), finding.sources[0].value) == (("input", "input_ids", (1, 5)), 40_000)
    assert finding.fix.verified
    assert "swap" not in finding.cause


@pytest.mark.parametrize("length", [65, 200])
def test_gpt2_past_its_positions_blames_the_length_and_names_the_limit(length):
    finding = only_finding(export_path("gpt2"), tokens(length))

    assert (blamed(finding), finding.sources[0].value) == (("input_dim", "input_ids", 1), length)
    assert "limits it to 64" in finding.cause
    assert finding.fix.verified


def test_ids_of_another_vocabulary_are_not_taken_for_a_swap_with_the_mask():
    feeds = export_inputs("gpt2")
    finding = only_finding(export_path("gpt2"), {**feeds, "input_ids": feeds["input_ids"] + 500})

    assert blamed(finding) == ("input", "input_ids", (0, 0))
    assert "swap" not in finding.cause


def test_feeds_that_the_user_swapped_are_told_by_their_values():
    model = parse(
        "(int64[N] a, int64[N] b) => (y) { p = Gather(big, a) q = Gather(table, b) y = Add(p, q) }",
        big=np.ones((99, 4), "float32"),
        table=TABLE,
    )

    assert (
        "values of b and a look swapped"
        in only_finding(model, {"a": [1, 2, 3], "b": [40, 50, 60]}).cause
    )
    assert "swap" not in only_finding(model, {"a": [1, 2, 3], "b": [4, 50, 6]}).cause


def test_generated_inputs_catch_the_swapped_export():
    finding = only_finding(export_path("bert_swapped_inputs"))

    assert (finding.severity, finding.fix.verified) == ("error", True)
    assert "look swapped" in finding.cause


def test_an_empty_table_blames_what_emptied_it():
    model = parse("(float[N, 4] x) => (y) { t = Neg(x) y = Gather(t, zero) }", **SCALARS)
    finding = only_finding(model, {"x": np.ones((0, 4), "float32")})

    assert ("empty table" in finding.message, blamed(finding)) == (True, ("input_dim", "x", 0))


def test_positions_that_count_a_mask_blame_the_length():
    model = lookup("int64[B, S] mask", "c = CumSum(mask, one) m = Mul(c, mask) i = Add(m, one)")
    finding = only_finding(model, {"mask": np.ones((2, 12), "int64")})

    assert blamed(finding) == ("input_dim", "mask", 1)
    assert "limits it to 8" in finding.cause


def test_one_long_duration_in_a_running_sum_is_blamed_itself():
    model = lookup("int64[S] d", "i = CumSum(d, zero)")

    assert blamed(only_finding(model, {"d": [1, 1, 40, 1]})) == ("input", "d", (2,))


def test_an_argmax_over_more_classes_than_rows_blames_the_table():
    model = lookup(
        "float[B, 3] x",
        "s = MatMul(x, w) i = ArgMax<axis=1>(s)",
        w=np.arange(36, dtype="float32").reshape(3, 12),
    )

    assert blamed(only_finding(model, {"x": np.ones((2, 3), "float32")})) == (
        "constant",
        "table",
        None,
    )


def test_an_offset_that_serves_other_rows_is_not_blamed():
    model = lookup("int64[B, 3] x", "i = Add(x, offsets)", offsets=[0, 1, 8])

    assert blamed(only_finding(model, {"x": [[0, 3, 1], [0, 4, 2]]})) == ("input", "x", (1, 2))


def test_a_loop_counter_blames_what_sets_the_trip_count():
    model = parse(
        """(float[S] x) => (last, y, used) {
            n = Size(x) used = Neg(x)
            last, y = Loop(n, , zero) <body = b (int64 k, bool go, int64 at) => (bool more, int64 next, row) {
                more = Identity(go) row = Gather(table, at) next = Add(at, one)
            }>
        }""",
        table=TABLE,
        **SCALARS,
    )
    finding = only_finding(model, {"x": np.ones(12, "float32")})

    assert (finding.frames[0].iteration, blamed(finding)) == (10, ("input_dim", "x", 0))


@pytest.mark.parametrize(
    ("node", "indices", "bad"),
    [
        ("GatherElements(table, i)", [[0, 9, -11, 1]], (0, 2)),
        ("GatherND(table, i)", [[9, 3], [5, 4]], (1, 1)),
        ("ScatterElements<axis=1>(table, i, u)", [[0, 4]], (0, 1)),
        ("ScatterND(table, i, u)", [[[9, 0], [10, 0]]], (0, 1, 0)),
    ],
)
def test_each_indexing_op_finds_its_offending_element(node, indices, bad):
    dims = ", ".join("ABC"[: np.ndim(indices)])
    model = parse(
        f"(int64[{dims}] i) => (y) {{ y = {node} }}", table=TABLE, u=np.ones((1, 2), "float32")
    )
    finding = only_finding(model, {"i": indices})

    assert (finding.kind, blamed(finding), finding.fix.verified) == (
        "index_out_of_bounds",
        ("input", "i", bad),
        True,
    )


def test_one_bad_id_that_breaks_two_lookups_is_one_finding():
    model = lookup("int64[N] i", "[first] other = Gather(table, i)")
    finding = only_finding(model, {"i": [3, 12]})

    assert (finding.node, len(finding.related)) == ("first", 1)


@pytest.mark.parametrize(("name", "value"), [("ids", 10), ("ids", -1), ("types", 2)])
def test_a_bad_id_is_named_in_onnxruntimes_fused_embeddings(name, value):
    text = """(int32[1, N] ids, int32[1, N] types) => (y) { y, lengths =
        com.microsoft.EmbedLayerNormalization(ids, types, words, words, kinds, scale, scale) }"""
    model = parse(text, domains=["com.microsoft"], words=TABLE, kinds=TABLE[:2], scale=TABLE[0])
    feeds = {"ids": np.int32([[3, 4, 5]]), "types": np.int32([[0, 0, 1]])}
    feeds[name][0, 1] = value

    finding = only_finding(model, feeds)

    assert (finding.kind, finding.fix.verified) == ("index_out_of_bounds", True)
    assert (finding.sources[0].name, finding.sources[0].index) == (name, (0, 1))
