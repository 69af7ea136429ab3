import math

import ml_dtypes
import numpy as np
import pytest

from onnxscope.comparison.value_patterns import pattern_of
from onnxscope.errors import OnnxscopeError
from onnxscope.verification import FLOAT32, Tolerance, error_of, measure

NOISE = np.random.default_rng(0).normal(size=(2, 6, 6)).astype(np.float32)


@pytest.mark.parametrize("shape", [(), (7,), (3, 50_000)])
def test_the_metrics_are_numpys(shape):
    rng = np.random.default_rng(0)
    reference = np.asarray(rng.normal(size=shape))
    value = np.asarray(reference + rng.normal(0, 0.01, shape))
    error, norm = np.abs(value - reference), np.linalg.norm
    found = measure(value, reference, Tolerance(rtol=0.01, atol=0.001))
    assert found.max_abs == error.max()
    assert found.mean_abs == pytest.approx(error.mean())
    assert found.relative == pytest.approx(norm(error) / norm(reference))
    assert found.snr_db == pytest.approx(20 * np.log10(norm(reference) / norm(error)))
    assert found.cosine == pytest.approx((value * reference).sum() / norm(value) / norm(reference))
    assert found.mismatched == (~np.isclose(value, reference, rtol=0.01, atol=0.001)).sum()
    assert found.worst_index == np.unravel_index(error.argmax(), shape)
    assert found.worst_value == value[found.worst_index]


def test_nan_and_infinity_agree_only_with_themselves():
    special = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    assert measure(special, special.copy()).identical
    for other in (
        [0, np.inf, -np.inf, 1],
        [np.nan, -np.inf, -np.inf, 1],
        [np.nan, np.inf, -np.inf, np.nan],
    ):
        found = measure(special, np.array(other, np.float32), Tolerance(atol=math.inf))
        assert (found.mismatched, found.non_finite, found.snr_db) == (1, 1, -math.inf)


def test_one_bad_element_in_a_million_is_a_mismatch():
    reference = np.ones((1000, 1000), np.float32)
    value = reference.copy()
    value[765, 432] = 1.01
    found = measure(value, reference)
    assert (found.mismatched, found.worst_index) == (1, (765, 432))


@pytest.mark.parametrize("size", [1e-6, 1, 1e12])
def test_the_default_tolerance_follows_the_magnitude(size):
    assert measure(NOISE * size + 1e-6 * size, NOISE * size).match
    assert not measure(NOISE * size + 1e-2 * size, NOISE * size).match


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_the_default_tolerance_follows_the_narrower_dtype(dtype):
    assert measure(NOISE.astype(dtype), NOISE).match
    assert not measure(NOISE.astype(dtype).astype(np.float32), NOISE).match
    assert not measure((NOISE * 2).astype(dtype), NOISE).match


def test_integers_text_and_containers_are_compared_exactly():
    large = np.array([2**62, 5])
    assert measure(large + [1, 0], large, Tolerance(rtol=0.1)).mismatched == 1  # noqa: RUF005
    assert measure(np.arange(3, dtype=np.int32), np.arange(3)).identical
    assert measure(np.array([True, False]), np.array([True, True])).worst_index == (1,)
    assert measure(np.array(["a", "b"], object), np.array(["a", "c"], object)).worst_value == "b"
    assert measure([{"a": 0.5, "b": 0.5}], [{"b": 0.4, "a": 0.5}]).mismatched == 1
    assert measure([NOISE], [NOISE, NOISE]).problem
    assert measure(None, None).identical and not measure(None, NOISE).match
    assert measure(NOISE[:0], NOISE[:0]).identical


def test_shapes_are_not_broadcast():
    found = measure(np.zeros((1, 3)), np.zeros(3))
    assert not found.match and found.problem == "shape [1, 3], not [3]"


def test_a_masks_fill_neither_differs_nor_hides_an_error():
    reference = np.array([np.finfo(np.float32).min, 1, 2], np.float32)
    value = np.array([-1e4, 1, 2.5], np.float32)
    found = measure(value, reference, masks=True)
    assert (found.mismatched, found.max_abs) == (1, 0.5)
    assert error_of(value, reference, masks=True, rtol=0).tolist() == [0, 0, 0.5]
    assert measure(value, reference).worst_index == (0,)


@pytest.mark.parametrize("limit", [-1, math.nan, "1e-3"])
def test_a_senseless_tolerance_is_refused(limit):
    with pytest.raises(OnnxscopeError, match="rtol must be"):
        Tolerance(rtol=limit)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (NOISE.transpose(0, 2, 1), "the reference transposed with perm [0, 2, 1]"),
        (NOISE.transpose(1, 2, 0), "the reference transposed with perm [1, 2, 0]"),
        (NOISE.reshape(12, 6), "the reference's values in the shape [12, 6]"),
        (NOISE[:, ::-1], "the reference reversed along axis 1"),
        (NOISE / 8, "the reference scaled by 0.125"),
        (NOISE + 3, "the reference shifted by 3.0"),
        (NOISE * 2 - 1, "the reference scaled by 2.0 and shifted by -1.0"),
        (NOISE * 0, "0.0 throughout"),
        (np.tanh(NOISE), None),
        (NOISE + 1e-5 * NOISE[::-1], None),
    ],
)
def test_a_pattern_is_named_only_where_it_fits(value, words):
    assert pattern_of(value, NOISE, FLOAT32) == words


@pytest.mark.parametrize("outlier", [2e4, -5e4, 1e6])
def test_an_outliers_error_is_weighed_against_the_outlier(outlier):
    # A transformer has a few such activations, and a LayerNorm squares them.
    reference = np.random.default_rng(0).normal(size=10_000).astype(np.float32)
    reference[:2] = outlier
    assert measure(reference * np.float32(1.01), reference).scaled_snr_db == pytest.approx(40, 0.01)
