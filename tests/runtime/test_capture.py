import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnxscope
from tests.support.downloads import full_size_inputs, full_size_path
from tests.support.models import HEALTHY_EXPORTS, export_inputs, export_path, parse, plain_run

X = {"x": np.array([1.0, -2.0], "float32")}


def assert_same_as_plain(path, feeds, **options):
    run = onnxscope.run(path, feeds, **options)
    assert run.failure is None
    for name, expected in {**plain_run(path, feeds, expose=True), **plain_run(path, feeds)}.items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(run[name], expected, strict=True, err_msg=name)
        else:
            assert run[name] == expected


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
@pytest.mark.parametrize("options", [{}, {"memory": "100kB"}, {"isolate": True}], ids=str)
def test_every_tensor_is_bit_identical_to_onnxruntimes(name, options):
    assert_same_as_plain(export_path(name), export_inputs(name), **options)


@pytest.mark.network
@pytest.mark.parametrize("name", ["minilm", "minilm_int8"])
@pytest.mark.parametrize("memory", [None, "2MB"])
def test_full_size_weights_keep_their_bits(name, memory):
    assert_same_as_plain(full_size_path(name), full_size_inputs(name), memory=memory)


def test_a_failure_keeps_its_inputs_and_all_that_does_not_depend_on_it():
    feeds = export_inputs("bert_swapped_inputs")
    run = onnxscope.run(export_path("bert_swapped_inputs"), feeds)
    failure = run.failure

    assert failure.node.id == "/embeddings/token_type_embeddings/Gather"
    assert failure.message.startswith("indices element out of data bounds, idx=1")
    np.testing.assert_array_equal(failure.inputs["attention_mask"], feeds["attention_mask"])
    assert run["/embeddings/position_embeddings/Gather_output_0"].shape == (1, 6, 32)
    assert [run.status(n) for n in ("/Cast", failure.node, "/embeddings/Add")] == [
        "ran",
        "failed",
        "not run",
    ]
    with pytest.raises(KeyError, match=r"not computed, after .*token_type_embeddings"):
        run["last_hidden_state"]


def test_unnamed_nodes_fail_under_their_ids_and_each_failure_is_kept():
    model = parse(
        "(float[2] x) => (float a, float b, float[2] c) { a = Gather(x, i) b = my.Foo(x) c = Neg(x) }",
        domains=["my"],
        i=np.array(5),
    )
    run = onnxscope.run(model, X)

    assert [(f.node.id, f.stage) for f in run.failures] == [("Gather_0", "run"), ("Foo_1", "load")]
    assert list(run.outputs) == ["c"]


def test_values_are_read_only_and_apart_from_the_callers_arrays():
    x = np.ones(5000, "float32")
    run = onnxscope.run(
        parse("(float[N] x) => (float[N] y) { t = Neg(x) y = Neg(t) }"), {"x": x}, memory=0
    )
    x[:] = 7

    assert (run["t"] == -1).all()
    assert (run["x"] == 1).all()
    assert not any(value.flags.writeable for value in run.values())


def test_big_endian_bytes_and_strided_inputs_are_read_right():
    model = parse(
        "(float[2] x, string[1] s) => (float[2] y, string[1] t) { y = Neg(x) t = Identity(s) }"
    )
    run = onnxscope.run(
        model, {"x": np.array([1, 0, 2, 0], ">f4")[::2], "s": np.array(["é".encode()])}
    )

    assert (run["y"].tolist(), run["t"].tolist()) == ([-1, -2], ["é"])


def test_an_initializer_that_is_an_input_may_be_fed():
    model = parse(
        "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=np.ones(2, "float32")
    )

    assert onnxscope.run(model, X)["y"].tolist() == [2, -1]
    assert onnxscope.run(model, {**X, "w": X["x"]})["y"].tolist() == [2, -4]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
@pytest.mark.parametrize("options", [{}, {"memory": 0}, {"isolate": True}], ids=str)
def test_exotic_dtypes_go_in_and_come_out(dtype, options):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, dtype)))
    model = parse(
        f"(float[3] x) => (float[3] y) {{ f = Cast<to=1>(x) t = Cast<to={to}>(f) y = Cast<to=1>(t) }}",
        opset=21,
    )
    model.graph.input[0].type.tensor_type.elem_type = to

    run = onnxscope.run(model, {"x": np.array([1, 2, 3], dtype)}, **options)

    assert run["t"].dtype == dtype
    assert run["t"].astype("float32").tolist() == run["y"].tolist() == [1, 2, 3]


def test_strings_and_sequences_share_a_segment_with_exotic_dtypes():
    model = parse(
        """(string[2] s) => (float[2] y) {
            f = Cast<to=1>(s) b = Cast<to=16>(f) all = SequenceConstruct(f, f)
            last = SequenceAt(all, one) again = Cast<to=16>(last) y = Cast<to=1>(again)
        }""",
        one=np.array(1),
    )
    for memory in (None, 0):
        run = onnxscope.run(model, {"s": ["1.5", "2"]}, memory=memory)

        assert [item.tolist() for item in run["all"]] == [[1.5, 2]] * 2
        assert run["y"].tolist() == [1.5, 2]


def test_empty_sequences_and_optionals_cross_a_cut():
    model = parse(
        """(float[2] x, optional(float[2]) maybe) => (int64 n, bool has) {
            none = SequenceEmpty() one = SequenceInsert(none, x) n = SequenceLength(one)
            has = OptionalHasElement(maybe)
        }"""
    )
    run = onnxscope.run(model, X, memory=0)

    assert (run["none"], run["n"], run["maybe"], run["has"]) == ([], 1, None, False)
    assert str(run.type("none")) == "sequence of float32"


def test_contrib_ops_run():
    model = parse(
        "(float[2] x) => (float[2] y) { t = com.microsoft.Gelu(x) y = Neg(t) }",
        domains=["com.microsoft"],
    )

    np.testing.assert_array_equal(onnxscope.run(model, X)["t"], -plain_run(model, X)["y"])


@pytest.mark.parametrize("isolate", [False, True])
def test_a_custom_op_library_is_loaded(isolate):
    from onnxruntime_extensions import get_library_path

    model = parse(
        "(string[1] s) => (string[1] y) { y = ai.onnx.contrib.StringUpper(s) }",
        domains=["ai.onnx.contrib"],
    )

    assert onnxscope.run(model, {"s": ["ab"]}).failure.stage == "load"
    assert onnxscope.run(model, {"s": ["ab"]}, custom_ops=get_library_path(), isolate=isolate)[
        "y"
    ] == ["AB"]


def test_an_unavailable_provider_is_an_error():
    missing = next(
        p for p in onnxruntime.get_all_providers() if p not in onnxruntime.get_available_providers()
    )

    with pytest.raises(onnxscope.OnnxscopeError, match=f"{missing}' is not available"):
        onnxscope.run(export_path("unet"), export_inputs("unet"), providers=[missing, "cpu"])


def test_the_optimization_level_reaches_onnxruntime():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    run = onnxscope.run(model, X, optimization=level)

    assert (run.options.optimization, run["y"].tolist()) == ("all", [-1, 2])
    with pytest.raises(onnxscope.OnnxscopeError, match="one of none, basic"):
        onnxscope.run(model, X, optimization="fast")


def test_random_nodes_draw_differently_from_each_other():
    model = parse(
        "(float[2] x) => (float[2] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }"
    )

    assert onnxscope.run(model, X)["y"].all()


def test_float16_outputs_are_those_of_a_plain_run():
    model = parse("(float16[1] x) => (float16[1] y) { e = Exp(x) y = Log(e) }")
    run = onnxscope.run(model, {"x": np.array([12], "float16")}, memory=0)

    assert (run["e"], run["y"], run.shifted["y"].read()) == (np.inf, 12, np.inf)
    assert run.override({"e": run["e"]})["y"] == np.inf
    assert onnxscope.Debugger(model, run.inputs, memory=0).resume()["y"] == 12


def test_the_callers_model_is_not_changed():
    model = onnx.load(export_path("scripted_loop"))
    before = model.SerializeToString()
    onnxscope.diagnose(model, export_inputs("scripted_loop"))

    assert model.SerializeToString() == before


def test_an_override_recomputes_only_what_is_downstream():
    model = parse(
        "(float[2] x) => (float[2] y) { r = RandomNormalLike(x) "
        "side = Abs(r) t = Neg(x) u = Abs(t) y = Add(u, side) }"
    )
    run = onnxscope.run(model, X)

    fork = run.override({"t": [-5, 5]})

    assert [name for name in run if run.slot(name) is not fork.slot(name)] == ["t", "u", "y"]
    np.testing.assert_array_equal(fork["y"], run["side"] + 5)
    assert run["t"].tolist() == [-1, 2]


def test_a_weight_or_a_failed_nodes_output_can_be_overridden():
    run = onnxscope.run(
        parse("(float[2] x) => (float y) { g = Gather(x, i) y = Neg(g) }", i=np.array(5)), X
    )

    assert run.override({"i": 1})["y"] == 2
    assert run.override({"g": np.float32(3)})["y"] == -3
