"""The loop feeds a decoder of any interface, or says what it cannot tell."""

import numpy as np
import onnx
import pytest
import torch

import onnxscope
from onnxscope import OnnxscopeError
from tests.generation import exports
from tests.generation.exports import PROMPT, Transformer, exported
from tests.support.commands import onnxscope_json

STEPS = 10


@pytest.fixture(scope="module")
def tokens():
    """What torch decodes, without any cache."""
    module, ids = Transformer(), list(PROMPT)
    for _ in range(STEPS):
        ids.append(module(torch.tensor([ids]))[0, -1].argmax().item())
    return ids[len(PROMPT) :]


@pytest.mark.parametrize("interface", exports.INTERFACES)
def test_a_healthy_decoder_gets_no_finding(interface, tokens):
    is_another_model = interface in (exports.sliding_window, exports.recurrent)
    reference = None if is_another_model else Transformer()
    made = onnxscope.generate(exported(None, interface), PROMPT, STEPS, reference)
    assert not made.findings and made.first_bad_step is None and len(made.steps) == STEPS
    assert is_another_model or made.tokens == tokens


def test_an_input_that_cannot_be_told_is_named():
    """With this fault, no reading of the number makes a cached step right."""
    model = exported("unrotated_keys", exports.only_new)
    with pytest.raises(OnnxscopeError, match=r"nothing feeds 'n'.*--map"):
        onnxscope.generate(model, PROMPT)
    assert onnxscope.generate(model, PROMPT, 3, wiring={"n": "past_length"}).first_bad_step == 1


def test_the_wiring_that_was_found_can_be_given_back():
    model = exported(None, exports.nameless)
    found = onnxscope.generate(model, PROMPT, 3).wiring
    assert [found[f"arg{at}"] for at in range(4)] == ["tokens", "mask", "positions", "y1"]
    assert onnxscope.generate(model, PROMPT, 3, wiring=found).ok
    crossed = onnxscope.generate(model, PROMPT, 3, wiring={"arg3": "y2", "arg4": "y1"})
    assert crossed.findings[0].fix.text == "wire arg3 to y1"


def test_a_number_that_counts_inputs_or_outputs_pairs_no_caches():
    model = onnx.ModelProto.FromString(exported(None, exports.nameless).SerializeToString())
    graph = model.graph
    names = {value.name: f"input_{at}" for at, value in enumerate(graph.input)}
    names |= {value.name: f"output_{at}" for at, value in enumerate(graph.output)}
    for value in (*graph.input, *graph.output):
        value.name = names[value.name]
    for ids in (ids for node in graph.node for ids in (node.input, node.output)):
        ids[:] = [names.get(id, id) for id in ids]
    made = onnxscope.generate(model, PROMPT, 3)
    assert made.ok and made.wiring["input_3"] == "output_1"


def test_nameless_caches_in_another_order_are_remarked_on():
    made = onnxscope.generate(exported("swapped_caches", exports.nameless), PROMPT, 3)
    assert made.ok and "continues 'arg5' as 'y4'" in made.notes[0]


def test_a_model_that_takes_one_token_is_not_called_faultless_without_a_reference():
    model = exported("clamped_positions", exports.one_token)
    assert "only a reference can check" in repr(onnxscope.generate(model, PROMPT, 14))
    assert onnxscope.generate(model, PROMPT, 14, Transformer()).first_bad_step == 12


def test_the_loop_stops_where_a_static_cache_is_full():
    made = onnxscope.generate(exported(None, exports.static_cache), PROMPT, 100)
    assert made.ok and len(made.steps) == exports.ROOM - len(PROMPT) + 1


def test_a_healthy_loop_captures_nothing_and_links_its_steps(monkeypatch):
    monkeypatch.setattr("onnxscope.generation.loop.capture", pytest.fail)
    made = onnxscope.generate(exported(), PROMPT, 4)
    assert made.run is None
    assert made.calls[3].links["past_key_values.1.key"] == (2, "present.1.key")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prompt": []}, "empty"),
        ({"prompt": [0.5]}, "token ids from 0 up"),
        ({"prompt": [[1, 2], [3, 4]]}, "one sequence"),
        ({"prompt": "some text"}, "tokenizer"),
        ({"steps": 0}, "positive"),
        ({"buffer": 8}, "GroupQueryAttention"),
        ({"wiring": {"input_idz": "tokens"}}, "Did you mean 'input_ids'"),
        ({"wiring": {"input_ids": "token"}}, "Did you mean 'tokens'"),
        ({"inputs": {"other": np.ones(1)}}, "no input 'other'"),
    ],
)
def test_a_wrong_argument_is_named(options, words):
    with pytest.raises(OnnxscopeError, match=words):
        onnxscope.generate(exported(), **{"prompt": PROMPT} | options)


def test_a_token_outside_the_vocabulary_is_blamed_on_the_prompt():
    [finding] = onnxscope.generate(exported(), [3, 900]).findings
    assert (finding.step, finding.kind) == (0, "index_out_of_bounds")
    assert finding.sources[0].name == "input_ids"


def test_text_is_read_with_the_tokenizer_beside_the_model(tmp_path, tokens):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{id}": id for id in range(exports.WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    onnx.save(exported(), tmp_path / "model.onnx")
    made = onnxscope.generate(tmp_path / "model.onnx", "w3 w9 w27 w17 w51", STEPS)
    assert made.text.split() == [f"w{id}" for id in tokens]


def test_the_command(tmp_path, tokens):
    for name in (None, "clamped_positions"):
        onnx.save(exported(name), tmp_path / f"{name}.onnx")
    status, report = onnxscope_json(
        "generate", "None.onnx", *PROMPT, "--steps", STEPS, cwd=tmp_path
    )
    assert (status, report["first_bad_step"], report["tokens"]) == (0, None, tokens)
    words = "clamped_positions.onnx", "3,9,27,17,51", "--reference", "None.onnx"
    status, report = onnxscope_json("generate", *words, cwd=tmp_path)
    assert (status, report["first_bad_step"], len(report["steps"])) == (1, 12, 32)
    assert (report["findings"][0]["step"], report["findings"][0]["op_type"]) == (12, "Clip")
