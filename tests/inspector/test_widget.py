import base64
import gzip
import json

import numpy as np
import pytest

import onnxscope
from onnxscope.inspector.features.values import Values
from tests.support.models import export_inputs, export_path, parse

BERT = export_path("bert_swapped_inputs")
GATHER = "/embeddings/token_type_embeddings/Gather"


def unpacked(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def ask(widget, feature, method, **args):
    replies = []
    widget.send = lambda reply, buffers: replies.append(reply)
    widget._handle_custom_msg({"id": 1, "feature": feature, "method": method, "args": args}, [])
    return replies[0]


def test_selection_takes_a_node_a_tensor_or_a_module():
    widget, seen = onnxscope.inspect(BERT), []
    widget.observe(lambda change: seen.append(change.new), "selection")

    for selection in (GATHER, "input_ids", "/encoder/layer.0", None):
        widget.selection = selection

    assert seen == [GATHER, "input_ids", "encoder/layer.0/", None]
    with pytest.raises(onnxscope.OnnxscopeError, match="Did you mean 'input_ids'"):
        widget.selection = "inputs_ids"


@pytest.mark.parametrize("start", [onnxscope.run, onnxscope.diagnose, lambda *both: both])
def test_a_failure_is_explained_however_it_is_passed(start):
    widget = onnxscope.inspect(start(BERT, export_inputs("bert_swapped_inputs")))

    finding = unpacked(widget._state)["findings"][0]

    assert (finding["node_id"], finding["sources"][0]["name"]) == (GATHER, "attention_mask")


def test_what_a_notebook_saves_does_not_grow_with_the_values():
    def saved_size(size):
        weight = np.random.default_rng(0).normal(size=size).astype(np.float32)
        model = parse("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=weight)
        return len(json.dumps(onnxscope.inspect(onnxscope.run(model, {"x": weight})).get_state()))

    assert saved_size(1_000_000) < saved_size(10) + 200 < 200_000


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ((), "no model"),
        ((BERT, 3), "Cannot show a value of type int"),
        ((BERT, export_path("lstm"), export_path("unet")), "at most two models"),
        (("nowhere.onnx",), "does not exist"),
    ],
)
def test_bad_arguments_are_named(results, message):
    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        onnxscope.inspect(*results)


def test_a_request_that_fails_still_gets_a_reply():
    widget = onnxscope.inspect(BERT)

    assert "has not been run" in ask(widget, "values", "summary", key="input_ids")["error"]
    assert "no request" in ask(widget, "values", "record", recording=None)["error"]


def test_a_widget_that_was_put_away_shows_again():
    widget = onnxscope.inspect(BERT)
    before = widget.get_state()

    widget.put_away()
    assert len(json.dumps(widget.get_state())) < 6000
    widget._repr_mimebundle_()
    widget.set_state({"_code": ""})

    assert widget.get_state() == before


@pytest.mark.parametrize("word", ["overridden", "paused"])
def test_a_snapshot_of_a_debugger_does_not_open_as_a_plain_run(word, tmp_path):
    model = parse("(float x) => (float z) { y = Neg(x) z = Abs(y) }")
    debugger = onnxscope.Debugger(model, {"x": np.float32(1)}).step()
    if word == "overridden":
        debugger.override("y", 5).resume()

    state = unpacked(onnxscope.inspect(onnxscope.save(debugger, tmp_path / "a.onnxscope"))._state)

    [note] = state["notes"]
    assert word in note and not state["run"]["isComplete"]


def test_a_broken_feature_spoils_only_itself(monkeypatch):
    monkeypatch.setattr(Values, "state", lambda self: 1 / 0)

    [error] = unpacked(onnxscope.inspect(BERT)._state)["errors"]

    assert "values feature failed: ZeroDivisionError" in error
