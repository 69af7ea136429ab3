import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector import arrays


def summary_of(value):
    return arrays.summarize(arrays.as_grid(value))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([np.nan, -np.inf, 99]), st.data())
def test_reducing_keeps_one_bad_element_at_its_real_index(height, width, bad, data):
    array = np.random.default_rng(0).normal(size=(height + 2, width + 2)).astype(np.float32)
    place = data.draw(st.tuples(st.integers(0, height + 1), st.integers(0, width + 1)))
    array[place] = bad

    tile = arrays.tile(array, (0, height + 2, 0, width + 2), (17, 23))

    assert tile.values.shape[0] <= 17 and tile.values.shape[1] <= 23
    assert ((tile.rows == place[0]) & (tile.columns == place[1])).sum() == 1
    np.testing.assert_array_equal(tile.values, array[tile.rows, tile.columns])


def test_a_lone_zero_among_ones_survives_reducing():
    mask = np.ones((500, 500), np.int64)
    mask[123, 456] = 0

    assert arrays.tile(mask, (0, 500, 0, 500), (10, 10)).values.min() == 0


def test_any_two_axes_make_a_slice():
    array = np.arange(120).reshape(2, 3, 4, 5)

    np.testing.assert_array_equal(arrays.plane(array, 3, 1, (1, 0, 2, 0)), array[1, :, 2, :].T)
    assert arrays.plane(np.array(7), None, None, ()).tolist() == [[7]]
    with pytest.raises(OnnxscopeError, match=r"Axis 0 of \[2, 3, 4, 5\] has no index 2"):
        arrays.plane(array, 3, 1, (2, 0, 0, 0))


def test_statistics_of_a_large_tensor_leave_out_what_is_not_finite():
    array = np.random.default_rng(1).normal(size=(900, 1000)).astype(np.float32)
    array[800, 5], array[3, 3], array[4, :7] = np.nan, np.inf, 0
    finite = array[np.isfinite(array)]

    summary = summary_of(array)

    assert (summary["min"], summary["max"]) == (finite.min(), finite.max())
    assert summary["mean"] == pytest.approx(finite.mean(dtype=np.float64))
    assert (summary["nan"], summary["inf"], summary["zeros"]) == (1, 1, 7)
    assert summary["extreme"] == [800, 5]
    assert arrays.histogram(array, finite.min(), finite.max())["counts"].sum() == finite.size


@pytest.mark.parametrize(
    "dtype",
    [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.uint64, bool],
)
def test_every_numeric_dtype_has_statistics(dtype):
    summary = summary_of(np.array([0, 1, 1, 1]).astype(dtype))

    assert summary["dtype"] == np.dtype(dtype).name
    assert [summary[name] for name in ("min", "max", "mean", "zeros")] == [0, 1, 0.75, 1]


def test_an_int64_that_javascript_would_round_travels_as_text():
    assert summary_of(np.array([0, 2**63 - 1]))["max"] == "9223372036854775807"


def test_a_classifiers_maps_are_one_table():
    grid = arrays.as_grid([{"a": 0.25, "b": 0.75}, {"b": 0.0, "a": 1.0}])

    assert grid.labels == ("a", "b")
    assert grid.array.tolist() == [[0.25, 0.75], [1.0, 0.0]]
