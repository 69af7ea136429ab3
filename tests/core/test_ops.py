"""The table of ops, against the schemas and kernels of onnx and onnxruntime."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import onnxscope
from onnxscope.graph import has_non_finite, is_float, numpy_dtype
from onnxscope.graph.analysis import ops, tensors_that_matter
from onnxscope.provenance.tracer import element_rules  # The tracer fills the table.
from tests.support.models import parse, plain_run

SCHEMAS = {
    (schema.domain, schema.name): schema
    for schema in sorted(
        [*get_all_operator_schema(), *onnx.defs.get_all_schemas()], key=lambda s: s.since_version
    )
}
FAMILIES = {name: value for name, value in vars(ops).items() if name.endswith("_OPS")}
# What the schemas call the operands of each role.
NAMES = {
    "index": """I Y batch_indices condition indices labels position sequence_lens target
    write_indices""",
    "size": """K axes axis block_shape delta depth dft_length ends frame_length frame_step
    image_shape input limit num_mel_bins output_shape pads repeats roi scales shape size sizes
    split start starts steps""",
    "setting": "M axis cond k training_mode",
    "like": "data input target_type",
}
# Each reads w, of shape [1, 4, 2, 2], and gives a k that holds w's first element.
MOVES = {
    "Cast": "k = Cast<to=1>(w)",
    "CastLike": "k = CastLike(w, x)",
    "CenterCropPad": "s = Constant<value_ints=[1, 4, 4, 4]>() k = CenterCropPad(w, s)",
    "Compress": "c = Constant<value=bool[2] {1, 1}>() k = Compress(w, c)",
    "Concat": "k = Concat<axis=0>(w, w)",
    "DepthToSpace": "k = DepthToSpace<blocksize=2>(w)",
    "Expand": "s = Constant<value_ints=[2, 4, 2, 2]>() k = Expand(w, s)",
    "Flatten": "k = Flatten(w)",
    "Gather": "i = Constant<value_ints=[0]>() k = Gather(w, i)",
    "GatherElements": "i = Constant<value=int64[1,1,1,1] {0}>() k = GatherElements(w, i)",
    "GatherND": "i = Constant<value_ints=[0]>() k = GatherND(w, i)",
    "Identity": "k = Identity(w)",
    "Pad": "p = Constant<value_ints=[0, 0, 0, 1, 0, 0, 0, 0]>() k = Pad(w, p)",
    "Reshape": "s = Constant<value_ints=[-1]>() k = Reshape(w, s)",
    "ReverseSequence": "n = Constant<value_ints=[1, 1, 1, 1]>() k = ReverseSequence(w, n)",
    "Slice": "a = Constant<value_ints=[0]>() b = Constant<value_ints=[1]>() k = Slice(w, a, b)",
    "SpaceToDepth": "k = SpaceToDepth<blocksize=2>(w)",
    "Split": "k, rest = Split<axis=1, num_outputs=2>(w)",
    "Squeeze": "k = Squeeze(w)",
    "Tile": "r = Constant<value_ints=[2, 1, 1, 1]>() k = Tile(w, r)",
    "Transpose": "k = Transpose(w)",
    "Trilu": "k = Trilu(w)",
    "Unsqueeze": "a = Constant<value_ints=[0]>() k = Unsqueeze(w, a)",
}
X = {"x": np.ones(1, np.float32)}


def scaled_by(op, weight):
    model = parse(f"(float[1] x) => (float y) {{ {MOVES[op]} y = Mul(x, k) }}", w=weight)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_every_op_of_a_family_has_a_schema(name):
    assert FAMILIES[name].ops - set(SCHEMAS) == set()


def test_every_element_rule_is_for_an_op_with_a_schema():
    assert ("", "Reshape") in element_rules
    assert set(element_rules) - set(SCHEMAS) == set()


def test_no_op_is_given_two_lists_of_roles():
    assert len(ops.OPERAND_ROLES) == sum(len(family.ops) for family in ops._ROLES.values())


def test_roles_fit_the_names_that_the_schemas_give_to_operands():
    for op, roles in ops.OPERAND_ROLES.items():
        formal = [parameter.name for parameter in SCHEMAS[op].inputs]
        assert len(roles) <= len(formal), op
        for role, name in zip(roles, formal, strict=False):
            if role in NAMES:
                assert name in NAMES[role].split(), (op, name)
            elif role == "data":
                assert not name.endswith(("_scale", "zero_point", "indices", "axes")), (op, name)
            else:
                assert role in name.lower().replace("absmax", "scale"), (op, name)


def test_every_standard_operand_that_is_plainly_a_size_or_an_index_has_that_role():
    plain = dict.fromkeys(("axes", "pads", "repeats", "shape", "sizes", "starts"), "size")
    for schema in onnx.defs.get_all_schemas():
        roles = dict(enumerate(ops.OPERAND_ROLES.get((schema.domain, schema.name), ())))
        for at, parameter in enumerate(schema.inputs):
            if role := (plain | {"indices": "index"}).get(parameter.name):
                assert roles.get(at) == role, (schema.name, parameter.name)


def test_every_standard_move_has_a_model_here():
    assert set(MOVES) == {op for domain, op in (ops.MOVE_OPS | ops.CAST_OPS).ops if not domain}


@pytest.mark.parametrize("op", MOVES)
def test_a_move_makes_no_new_value_and_a_layout_op_keeps_each_once(op):
    weight = np.arange(1, 17, dtype=np.float32).reshape(1, 4, 2, 2)
    moved = sorted(plain_run(scaled_by(op, weight), X)["y"].flat)
    assert set(moved) <= {0, *weight.flat}
    assert ("", op) not in ops.LAYOUT_OPS.ops or moved == list(weight.flat)


@pytest.mark.parametrize("op", MOVES)
def test_an_infinite_weight_is_followed_through_every_layout_op(op):
    weight = np.ones((1, 4, 2, 2), np.float32)
    weight[0, 0, 0, 0] = np.inf
    report = onnxscope.diagnose(scaled_by(op, weight), X)
    assert not report.ok
    assert [(f.kind, f.sources[0].name) for f in report.findings] == [("non_finite", "w")]


@pytest.mark.parametrize("domain", ["local", ""])
def test_a_local_function_is_not_taken_for_the_op_of_its_name(domain):
    call = f"{domain}.Shape".lstrip(".")
    model = parse(
        f"""(float[2] x) => (float[2] y) {{ y = {call}(x) }}
        <domain: "{domain}", opset_import: ["": 18]> Shape (a) => (b) {{ b = Neg(a) }}""",
        domains=["local"],
    )
    graph = onnxscope.load(model)
    assert graph.nodes[0] not in ops.SHAPE_OPS
    assert (graph.nodes[0].standard_op, ops.operands(graph.nodes[0], "data")) == ("", ["x"])
    assert "x" in tensors_that_matter(graph)


def test_a_custom_op_is_not_taken_for_the_op_of_its_name():
    text = "(float[2] x, int64[1] s) => (float[2] y) { y = mine.Reshape(x, s) }"
    (node,) = onnxscope.load(parse(text, domains=["mine"])).nodes
    assert node not in ops.LAYOUT_OPS
    assert ops.operand_role(node, 1) == "data"
    assert node.op not in element_rules


def test_a_dtype_is_float_exactly_when_onnx_calls_it_so():
    for name, element in onnx.TensorProto.DataType.items():
        assert is_float(numpy_dtype(element)) == ("FLOAT" in name or name == "DOUBLE"), name


@pytest.mark.parametrize("wrap", [np.array, lambda v: [np.float16([v])], lambda v: [{"a": v}]])
def test_nan_and_inf_are_found_in_any_kind_of_value(wrap):
    assert [has_non_finite(wrap(v)) for v in (1.0, np.nan, -np.inf)] == [False, True, True]
