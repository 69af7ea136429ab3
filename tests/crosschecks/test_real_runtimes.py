"""OpenVINO, tract, an old onnxruntime, onnxruntime-web and a plugin provider, really run."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support import runtimes
from tests.support.commands import onnxscope_json
from tests.support.downloads import full_size_inputs, full_size_path
from tests.support.models import FIXTURES, export_inputs, export_path, plain_run

pytestmark = pytest.mark.network
needs_old_python = pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="onnxruntime 1.17.3 has no wheel for this Python"
)


def files(name):
    return FIXTURES / "runtimes" / f"{name}.onnx", FIXTURES / "runtimes" / f"{name}.inputs.npz"


@pytest.fixture
def openvino():
    return {"runtime": "openvino", "python": runtimes.environment_with(runtimes.OPENVINO)}


@pytest.fixture
def old():
    return {"runtime": "onnxruntime", "python": runtimes.environment_with(runtimes.OLD_ONNXRUNTIME)}


@pytest.fixture
def tract():
    return {"runtime": "tract"}


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(runtimes.node_modules_with(runtimes.ONNXRUNTIME_WEB)))
    return {"runtime": "onnxruntime-web"}


@pytest.fixture
def plugin_library():
    folder = runtimes.environment_with(runtimes.OPENVINO_PLUGIN)
    (library,) = folder.glob("lib/*/site-packages/*/libonnxruntime_providers_openvino_plugin.so")
    return library


def has_a_device(library):
    """OpenVINO's plugin offers none on an AMD processor. It is loaded apart from the other tests."""
    code = (
        "import sys, onnxruntime as ort; ort.register_execution_provider_library('p', sys.argv[1]);"
        "print([device.ep_name for device in ort.get_ep_devices()])"
    )
    return "OpenVINO" in subprocess.check_output([sys.executable, "-c", code, library], text=True)


@pytest.mark.parametrize("name", ["unet", "gpt2"])
@pytest.mark.parametrize(
    "runtime", ["openvino", "tract", pytest.param("old", marks=needs_old_python), "web"]
)
def test_a_healthy_model_is_quiet(request, runtime, name):
    chosen = request.getfixturevalue(runtime)
    model, inputs = export_path(name), export_inputs(name)
    if runtime == "tract":  # It really refuses both with dynamic dims.
        dims = {input: value.shape for input, value in inputs.items()}
        model = onnxscope.infer_shapes(model, dims=dims).prepare(inputs)
    result = onnxscope.crosscheck(model, inputs, **chosen)
    assert (result.findings, result.notes, result.runs) == ((), (), 1)
    assert result.runtime.version[0].isdigit()


def test_openvino_pools_one_row_too_many_and_the_repair_holds(openvino, tmp_path):
    model, inputs = files("ceil_pool")
    result = onnxscope.crosscheck(model, inputs, output=tmp_path, **openvino)
    (finding,) = result.findings
    assert (finding.kind, finding.op_type, finding.related) == ("mismatch", "MaxPool", ())
    assert dict(finding.details)["evaluator"].endswith("agrees with onnxruntime")
    assert finding.fix.kind == "repair"
    feeds = dict(np.load(inputs))
    np.testing.assert_equal(plain_run(result.repaired_path, feeds), plain_run(model, feeds))


def test_openvino_refuses_a_volume_and_the_reproduction_needs_only_openvino(openvino, tmp_path):
    result = onnxscope.crosscheck(*files("volume_sample"), output=tmp_path, **openvino)
    (finding,), (written,) = result.findings, result.reproductions
    assert (finding.kind, finding.op_type, finding.related) == ("unsupported", "GridSample", ())
    assert [n.op_type for n in onnx.load(written.path / "model.onnx").graph.node] == ["GridSample"]
    words = ["run_openvino.py", "model.onnx", "inputs.npz", "outputs.npz"]
    assert written.verified and " ".join(words) in (written.path / "report.md").read_text()
    python = openvino["python"] / "bin/python"
    done = subprocess.run([python, *words], cwd=written.path, capture_output=True, text=True)
    assert done.returncode == 1 and "only supported for 4D" in done.stderr


@pytest.mark.parametrize(("name", "op"), [("detector_nms", "Unique"), ("scripted_loop", "Loop")])
def test_tract_lacks_an_op(tract, name, op):
    (finding,) = onnxscope.crosscheck(export_path(name), export_inputs(name), **tract).findings
    assert (finding.kind, finding.op_type) == ("unsupported", op)
    assert f"Unimplemented({op})" in dict(finding.details)["it says"]


def test_tract_confuses_two_dynamic_ranges_in_llamas_mask(tract):
    name = "llama_dynamo"
    result = onnxscope.crosscheck(export_path(name), export_inputs(name), **tract)
    (finding,) = result.findings
    assert (finding.kind, finding.fix.kind) == ("mismatch", "repair")
    assert "Range" in finding.cause and "dynamic dims" in finding.cause


@needs_old_python
def test_int8_minilm_differs_between_versions_only_by_rounding(old):
    name = "minilm_int8"
    result = onnxscope.crosscheck(full_size_path(name), full_size_inputs(name), **old)
    assert not result.findings and result.runtime.version == "1.17.3"
    assert "that is rounding" in result.notes[0]


def test_debug_crosschecks_a_plugin_provider_that_compiles(plugin_library):
    if not has_a_device(plugin_library):
        pytest.skip("OpenVINO's plugin does not support this machine's processor")
    plugin = "--provider", "openvino", "--provider-option", f"library={plugin_library}"
    status, report = onnxscope_json("debug", *files("ceil_pool"), *plugin)
    assert "OpenVINO was crosschecked" in " ".join(report["notes"])
    assert status == 1 and [f["op_type"] for f in report["findings"]] == ["MaxPool"]


def test_a_plugin_without_the_provider_is_not_called_missing(plugin_library):
    name = "qnn" if has_a_device(plugin_library) else "openvino"
    plugin = "--provider", name, "--provider-option", f"library={plugin_library}"
    status, report = onnxscope_json("debug", *files("ceil_pool"), *plugin)
    assert status == 2 and f"was loaded, but offers no provider {name!r}" in report["error"]
