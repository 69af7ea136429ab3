"""Writes repro.py. No text from the model enters it: names are read from the files beside it."""

import json
import re

from onnxscope.graph import ValueType
from onnxscope.runtime import LEVEL_NAMES
from onnxscope.runtime.ort import environment_of, is_exotic
from onnxscope.snapshots.reproduction.candidates import Candidate
from onnxscope.snapshots.reproduction.targets import Goal
from onnxscope.verification import FLOAT32, coarsest, precision_of

NON_FINITE, MISMATCH = "Not finite", "Not equal to the expected"

_HEAD = '''"""{purpose}

It needs onnx, onnxruntime and numpy. It exits with an error for as long as something is wrong.
"""

{imports}from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

HERE = Path(__file__).parent
'''
_READ_TENSORS = """

def read(role, count):
    files = [HERE / "test_data_set_0" / f"{role}_{number}.pb" for number in range(count)]
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}
"""
_READ_ANY = """

def decode(proto):
    if isinstance(proto, onnx.TensorProto):
        return numpy_helper.to_array(proto)
    if isinstance(proto, onnx.SequenceProto):
        return [decode(item) for item in (*proto.tensor_values, *proto.map_values)]
    if isinstance(proto, onnx.MapProto):
        keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
        return dict(zip(keys, (item.item() for item in decode(proto.values))))
    held = [value for field, value in proto.ListFields() if field.name.endswith("_value")]
    return decode(held[0]) if held else None


def read(role, kinds):
    files = [HERE / "test_data_set_0" / f"{role}_{number}.pb" for number in range(len(kinds))]
    protos = [kind.FromString(file.read_bytes()) for kind, file in zip(kinds, files)]
    return {proto.name: decode(proto) for proto in protos}
"""
_RUN_RAW = '''

def run(session, feeds):
    """`session.run` refuses or misreads bfloat16, float8 and 4-bit types, so copy their bytes."""
    fed = {}
    for name, array in feeds.items():
        proto = numpy_helper.from_array(array)
        fed[name] = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, proto.data_type)
        ctypes.memmove(fed[name].data_ptr(), proto.raw_data, len(proto.raw_data))
    for value in session.run_with_ort_values(None, fed):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        proto = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
        yield numpy_helper.to_array(proto)
'''
_COMPARE = """

def agree(value, expected):
    if isinstance(expected, dict):
        return value.keys() == expected.keys() and all(agree(value[k], expected[k]) for k in value)
    if isinstance(expected, list):
        return len(value) == len(expected) and all(map(agree, value, expected))
    value, expected = np.asarray(value), np.asarray(expected)
    if value.shape != expected.shape or "float" not in expected.dtype.name:
        return np.array_equal(value, expected)
    if value.size > 1_000_000:  # In parts, since the comparison makes several copies.
        return all(map(agree, *(np.array_split(a.ravel(), 8) for a in (value, expected))))
    value, expected = value.astype(np.float64), expected.astype(np.float64)
    return np.allclose(value, expected, rtol={rtol!r}, atol={atol!r}, equal_nan=True)
"""
_SESSION = """

print("onnxruntime", ort.__version__, "onnx", onnx.__version__, "numpy", np.__version__)
feeds = read("input", {inputs})
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
{settings}session = ort.InferenceSession(str(HERE / "model.onnx"), options, providers={providers})
outputs = dict(zip([output.name for output in session.get_outputs()], {call}))
"""
_LIBRARIES = """for library in sys.argv[1:]:
    options.register_custom_ops_library(library)
"""
_CHECK_FINITE = f"""for name, value in outputs.items():
    if "float" in value.dtype.name and not np.isfinite(value).all():
        raise SystemExit(f"{NON_FINITE}: {{name!a}}\\n{{value}}")
print("Every output is finite.")
"""
_CHECK_EXPECTED = f"""del feeds
for name, expected in read("output", OUTPUTS).items():
    if not agree(outputs[name], expected):
        raise SystemExit(f"{MISMATCH}: {{name!a}}\\n{{outputs[name]!a}}\\n{{expected!a}}")
print("The outputs are as expected.")
"""
_PURPOSES = {
    "error": "Shows the error that report.md describes.",
    "crash": "Shows the crash that report.md describes.",
    "non_finite": "Shows the NaN or infinity that report.md describes.",
    "mismatch": "Holds the model's outputs against those of a reference.",
    "outputs": "Holds the model's outputs against those that were captured.",
}


def script_for(target: Goal, candidate: Candidate) -> str:
    options = target.options
    inputs = [type for _, type in candidate.feeds.values()]
    outputs = [type for _, type in candidate.expected.values()]
    declared = [tensor.declared or ValueType() for tensor in candidate.graph.outputs]
    is_raw = any(map(is_exotic, [*inputs, *declared]))
    is_plain = all(type.kind == "tensor" for type in (*inputs, *outputs))

    def listed(types: list[ValueType]) -> str:
        kinds = (f"onnx.{type.kind.capitalize()}Proto" for type in types)
        return str(len(types)) if is_plain else f"[{', '.join(kinds)}]"

    settings = f"options.intra_op_num_threads = {options.threads:d}\n" if options.threads else ""
    kept = environment_of(options)["provider_options"]
    names = (name for name in options.provider_names if re.fullmatch(r"\w+", name, re.ASCII))
    providers = [
        f"({json.dumps(n)}, {json.dumps(kept[n])})" if n in kept else json.dumps(n) for n in names
    ]
    imports = "import ctypes\n" * is_raw + "import sys\n" * bool(options.custom_ops)
    usage = " Give it the custom op libraries." * bool(options.custom_ops)
    rtol, atol = target.tolerance or _tolerance(declared)
    ending = 'print("It ran without an error.")\n'
    if outputs:
        ending = _CHECK_EXPECTED.replace("OUTPUTS", listed(outputs))
    elif target.symptom == "non_finite":
        ending = _CHECK_FINITE
    parts = [
        _HEAD.format(purpose=_PURPOSES[target.symptom] + usage, imports=imports),
        _READ_TENSORS if is_plain else _READ_ANY,
        _RUN_RAW if is_raw else "",
        _COMPARE.format(rtol=_finite(rtol), atol=_finite(atol)) if outputs else "",
        _SESSION.format(
            inputs=listed(inputs),
            level=LEVEL_NAMES[options.optimization],
            settings=settings + _LIBRARIES * bool(options.custom_ops),
            providers=f"[{', '.join(providers)}]",
            call="run(session, feeds)" if is_raw else "session.run(None, feeds)",
        ),
        ending,
    ]
    return "".join(parts)


def _tolerance(types: list[ValueType]) -> tuple[float, float]:
    """Another machine rounds in other places."""
    rtol = coarsest(*(precision_of(type.dtype) for type in types)).rtol or FLOAT32.rtol
    return rtol, rtol / 10


def _finite(number: float) -> float:
    return float(number) if 0 <= float(number) < 1e308 else 0.0
