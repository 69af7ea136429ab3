"""A provider's own troubles are no fault of the model, and its options are kept."""

import pytest

import onnxscope
from onnxscope import OnnxscopeError
from onnxscope.cli import main
from onnxscope.runtime import Options, options
from onnxscope.runtime.ort import options_like, providers
from tests.support.models import export_inputs, export_path

MODEL, INPUTS = export_path("lstm"), export_inputs("lstm")


@pytest.mark.parametrize("name", ["CUDAExecutionProvider", "TensorrtExecutionProvider"])
def test_a_provider_that_does_not_start_gives_its_reason_and_no_finding(monkeypatch, name):
    """This onnxruntime has no GPU providers, so it really fails to start them."""
    preloads = []
    monkeypatch.setattr(providers, "available_providers", lambda: [name, options.CPU])
    monkeypatch.setattr(providers, "_preload_cuda", lambda: preloads.append(name))
    with pytest.warns(UserWarning), pytest.raises(OnnxscopeError, match="could not be started"):
        onnxscope.run(MODEL, INPUTS, providers=name)
    assert preloads


def test_a_library_that_is_no_plugin_is_named(tmp_path):
    (tmp_path / "ep.so").write_text("no library")
    with pytest.raises(OnnxscopeError, match=r"Cannot load the provider in .*ep\.so"):
        onnxscope.diagnose(MODEL, INPUTS, providers=("mine", {"library": tmp_path / "ep.so"}))


def test_a_commands_provider_options_reach_the_snapshot_without_its_paths(tmp_path):
    given = ["--provider-option", "use_arena=0", "--provider-option", "cache_dir=/home/me"]
    saved = str(tmp_path / "a.onnxscope")
    inputs = str(MODEL.with_suffix(".inputs.npz"))
    with pytest.warns(UserWarning, match="ignores 'use_arena', 'cache_dir'"):
        assert not main(["debug", str(MODEL), inputs, "--provider", "cpu", *given, "--save", saved])
    snapshot = onnxscope.load_snapshot(saved)
    assert snapshot.environment["provider_options"] == {options.CPU: {"use_arena": "0"}}
    assert snapshot.run.options.providers == ((options.CPU, {"use_arena": "0"}),)


def test_a_snapshot_cannot_name_a_library():
    written = {"providers": [options.CPU], "provider_options": {options.CPU: {"library": "x.so"}}}
    assert options_like(written).providers == Options().providers


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--provider-option", "a=1"], "follows the --provider"),
        (["--provider", "cpu", "--provider-option", "a"], "not KEY=VALUE"),
    ],
)
def test_a_misplaced_provider_option_is_refused(capsys, words, message):
    assert main(["debug", str(MODEL), *words]) == 2
    assert message in capsys.readouterr().err


def test_a_provider_that_compiles_is_crosschecked_against_the_cpu(monkeypatch):
    """Azure's provider comes with every onnxruntime, so this runs on any processor."""
    monkeypatch.setattr(options, "_KERNEL_PROVIDERS", {"CPU"})
    report = onnxscope.diagnose(MODEL, INPUTS, providers=["azure", "cpu"])
    assert report.ok and report.run.options.provider_names == (options.CPU,)
    assert any("Azure was crosschecked" in note for note in report.notes)
