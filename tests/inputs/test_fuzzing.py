"""Damaged files are read, or refused with a clear error. Nothing else may happen."""

import json
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxscope
from onnxscope.graph import ValueType
from onnxscope.inputs import check_feeds, own_copy, read_inputs, read_outputs
from tests.support.damage import damaged
from tests.support.models import FIXTURES, export_path

BERT = onnxscope.load(export_path("bert_swapped_inputs"))
SAVED = FIXTURES / "formats" / "bert_swapped_inputs"
FILES = [
    FIXTURES / "models/bert_swapped_inputs.inputs.npz",
    FIXTURES / "formats/transformer_encoder/polygraphy_outputs.json",
    *(SAVED / name for name in ("inputs.json", "inputs.safetensors", "polygraphy_inputs.json")),
    SAVED / "npy/input_ids.npy",
    SAVED / "test_data_set_0/input_0.pb",
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "nan", "1", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("1"), inner),
    max_leaves=6,
)
TENSORS = [
    ValueType(dtype)
    for dtype in (None, "float16", "bfloat16", "int4", "uint64", "bool", "string", "complex64")
]
TYPES = [*TENSORS, *(ValueType("int64", None, kind, TENSORS[1]) for kind in ("map", "sequence"))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_damaged_file_is_read_or_refused(path, tmp_path):
    draws, copy, refused = random.Random(0), tmp_path / path.name, 0
    for _ in range(300):
        copy.write_bytes(damaged(path.read_bytes(), draws))
        for read in (read_inputs, read_outputs):
            try:
                check_feeds(BERT, read(copy, BERT))
            except onnxscope.OnnxscopeError as error:
                refused += 1
                assert len(str(error)) < 1000
    assert refused > 100


@pytest.mark.filterwarnings("error")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(JSON, st.sampled_from(TYPES))
def test_any_json_value_keeps_its_integers_or_is_refused(value, declared):
    with suppress(onnxscope.OnnxscopeError):
        array = own_copy(json.loads(json.dumps(value)), declared, "x")
        if (
            declared.kind == "tensor"
            and "float" not in array.dtype.name
            and array.dtype.kind != "c"
        ):
            assert array.tolist() == value
