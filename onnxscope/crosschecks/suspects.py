"""From every tensor of the other runtime to the nodes that it gets wrong, and to its precision."""

import statistics
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from onnxscope.comparison import Blame
from onnxscope.crosschecks.parts import Cutter
from onnxscope.crosschecks.rounding import PRODUCT_OPS
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import QUANTIZE_OPS, operands
from onnxscope.verification import Array, measure, precision_of

# Rounding a node's operands and result gives about 68 dB in float16 or TF32, and 50 dB in bfloat16.
_LEAST_MEDIAN_DB = {"float16": 58.0, "bfloat16": 42.0}
# A fault keeps to one kind of op. Slight errors in this many kinds come from the dtype.
_WIDESPREAD_OPS = 3
_MOST = 0.75
# A value on the edge between two steps of a quantizer may go either way. Few are that close.
_SHARE_ON_AN_EDGE = 0.01


def lower_precision(
    cutter: Cutter, nodes: Sequence[Node], blames: Sequence[Blame], values: Mapping[str, Array]
) -> str | None:
    """The narrower dtype in which the runtime computes a float32 model, if its errors show one."""
    if dtype := _stored_in(cutter, values):
        return dtype
    limit, graph = precision_of("bfloat16").own_snr_db, cutter.graph
    slight = [
        blame
        for blame in blames
        if blame.significant and blame.own_snr_db >= limit and not blame.pattern
        if cutter.run.type(blame.tensor).dtype == "float32"
    ]
    products = {node for node in nodes if node in PRODUCT_OPS}
    affected = {graph.node(blame.node_id) for blame in slight}
    is_in_products = products and len(products & affected) >= _MOST * len(products)
    if not is_in_products and len({node.op for node in affected}) < _WIDESPREAD_OPS:
        return None
    if any(
        b.pattern and b.own_snr_db >= limit and graph.node(b.node_id) in products for b in blames
    ):
        return None  # A product that is scaled or shifted is wrong, however slightly.
    median = statistics.median(blame.own_snr_db for blame in slight)
    return next((dtype for dtype, least in _LEAST_MEDIAN_DB.items() if median >= least), None)


def _stored_in(cutter: Cutter, values: Mapping[str, Array]) -> str | None:
    """The dtype that holds most of the runtime's results exactly, though not onnxruntime's."""
    pairs = [(v, cutter.value(id)) for id, v in values.items() if v.dtype == np.float32]
    for name, dtype in (("bfloat16", ml_dtypes.bfloat16), ("float16", np.float16)):
        telling = [(theirs, ours) for theirs, ours in pairs if not _fits(ours, dtype)]
        fitting = [(theirs, ours) for theirs, ours in telling if _fits(theirs, dtype)]
        # Zeros and NaN fit any dtype, and are what a fault often gives. They are not close.
        is_close = (measure(*pair, precision=precision_of(name)).match for pair in fitting)
        if len(fitting) >= _MOST * len(telling) and any(is_close):
            return name
    return None


def _fits(value: Array, dtype: type) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(value.astype(dtype).astype(value.dtype), value, equal_nan=True)


def is_beyond_rounding(cutter: Cutter, blame: Blame, lowered: str | None) -> bool:
    """Whether a node, given the very same inputs, differs by more than rounding explains."""
    own, node = blame.own, cutter.graph.node(blame.node_id)
    if own.match or own.problem or own.non_finite:
        return not own.match
    dtype = cutter.run.type(blame.tensor).dtype
    if is_float(dtype):
        return not lowered or blame.own_snr_db < precision_of(lowered).own_snr_db
    quantizes = node in QUANTIZE_OPS or bool(operands(node, "scale"))
    is_rare = lowered or own.mismatched <= 1 + _SHARE_ON_AN_EDGE * own.size
    return not (quantizes and own.max_abs == 1 and is_rare)
