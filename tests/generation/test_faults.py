"""Each fault of an export is found at its first step, with its node and its cause."""

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.generation.distance import first_jump
from tests.generation import exports
from tests.generation.exports import PROMPT, Transformer, exported, wrapped
from tests.support import planted
from tests.support.models import FIXTURES


def generated(fault=None, interface=exports.optimum, steps=14, **options):
    return onnxscope.generate(exported(fault, interface), PROMPT, steps, **options)


def toolchain(name, plant=None, *arguments):
    model = onnx.load(FIXTURES / "toolchains" / f"{name}.onnx")
    if plant:
        plant(model, *arguments)
    return model


@pytest.mark.parametrize(
    ("fault", "interface", "step", "op", "words"),
    [
        ("baked_positions", exports.optimum, 1, "Add", "position_ids has no effect"),
        ("baked_positions", exports.one_cache, 1, "Unsqueeze", "positions do not advance"),
        ("baked_mask_offset", exports.optimum, 0, "Softmax", "offset is a constant"),
        ("baked_mask_offset", exports.one_cache, 0, "Softmax", "offset is a constant"),
        ("no_mask", exports.no_cache, 0, "Softmax", "the prompt sees its future"),
        ("no_mask_offset", exports.optimum, 1, "Sub", "mask is wrong for 5 of the 6 tokens"),
        ("short_table", exports.optimum, 12, "Gather", "the rotary table has 16 rows"),
        ("short_cache", exports.optimum, 5, "MatMul", "present.0.key holds 8 of 9 tokens"),
        ("swapped_layers", exports.optimum, 1, "Concat", "0.key needs present.1.key"),
        ("swapped_caches", exports.stacked_by_layer, 1, "Concat", "present_1 is not in the order"),
        ("swapped_caches", exports.static_cache, 1, "ScatterElements", "caches are swapped"),
        ("swapped_caches", exports.recurrent, 1, "LSTM", "h0 needs cn"),
        ("frozen_state", exports.recurrent, 1, "LSTM", "cn takes nothing from the new token"),
        ("unrotated_keys", exports.optimum, 1, "Concat", "present.0.key is not what"),
        ("unrotated_keys", exports.padding_mask, 1, "Concat", "present.0.key is not what"),
        ("unrotated_keys", exports.counted, 1, "Concat", "present.0.key is not what"),
        ("no_mask", exports.padding_mask, 0, "Softmax", "the prompt sees its future"),
    ],
)
def test_a_fault_is_found_without_a_reference(fault, interface, step, op, words):
    made = generated(fault, interface)
    [finding] = made.findings
    assert (made.first_bad_step, finding.step, finding.op_type) == (step, step, op)
    assert words in finding.message and finding.cause and not made.ok
    assert all(earlier.error < 1e-4 for earlier in made.steps[1:step])
    assert made.run.inputs.keys() == made.calls[step].inputs.keys()


def test_a_short_table_is_named_where_gather_nd_reads_it_as_in_a_dynamo_export():
    model = exported("short_table")
    for at, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Gather" and node.input[1:] == ["position_ids"]:
            node.op_type, node.input[1] = "GatherND", f"rows{at}"
            del node.attribute[:]
            rows = onnx.helper.make_node("Unsqueeze", ["position_ids", "last"], [f"rows{at}"])
            model.graph.node.insert(at, rows)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "last"))
    [finding] = onnxscope.generate(model, PROMPT, 14).findings
    assert (finding.step, finding.op_type) == (12, "GatherND")
    assert "the rotary table has 16 rows" in finding.message


def test_the_baked_offset_is_named_with_its_value():
    [source] = generated("baked_mask_offset").findings[0].sources
    assert (source.kind, source.value) == ("constant", exports.OLD)


def test_a_prompt_of_one_token_shows_a_missing_mask_in_the_next_step():
    made = onnxscope.generate(exported("no_mask"), [3], 6)
    assert made.first_bad_step == 1 and "sees its future" in made.findings[0].message


@pytest.mark.parametrize(
    ("fault", "op"), [("clamped_positions", "Clip"), ("wrapped_positions", "Mod")]
)
@pytest.mark.parametrize(
    "reference",
    [exported, lambda: exported(None, exports.one_cache), Transformer, wrapped],
    ids=["onnx", "another interface", "module", "exported module"],
)
def test_a_limit_that_both_runs_share_needs_a_reference(fault, op, reference):
    assert generated(fault).ok
    made = generated(fault, reference=reference())
    assert (made.first_bad_step, made.findings[0].op_type) == (12, op)
    assert made.steps[11].kl < 1e-8 < 1e-3 < made.steps[12].kl


def test_a_changed_weight_is_blamed_on_its_module():
    module = Transformer()
    module.layers[1].o.weight.data *= 1.5
    made = generated(reference=module)
    assert (made.first_bad_step, made.findings[0].node) == (0, "/layers.1/o/MatMul")


def test_a_function_is_a_reference_too():
    import torch

    module = Transformer()
    made = generated("clamped_positions", reference=lambda ids: module(torch.tensor(ids)))
    assert made.first_bad_step == 12


def test_a_reference_that_ends_early_is_no_fault_of_the_model():
    made = generated(reference=exported("short_table"))
    assert made.ok and [(f.kind, f.step) for f in made.findings] == [("incomplete", 12)]


@pytest.mark.parametrize("name", ["llama_fp32", "llama_int4"])
@pytest.mark.parametrize("buffer", [None, 24])
def test_group_query_attention(name, buffer):
    def generate(*planting):
        return onnxscope.generate(toolchain(name, *planting), PROMPT, 14, buffer=buffer)

    assert not generate().findings
    [swapped] = generate(planted.swap_caches, 0).findings
    assert (swapped.step, swapped.op_type) == (1, "GroupQueryAttention")
    assert "swapped" in swapped.message
    assert generate(planted.shorten_rotary_tables, 16).first_bad_step == 12


def test_a_merged_decoder_with_an_encoders_output():
    states = np.random.default_rng(0).normal(size=(1, 7, 16)).astype(np.float32)

    def generate(*planting):
        model = toolchain("t5_merged", *planting)
        return onnxscope.generate(model, [0], 8, inputs={"last_hidden_state": states})

    healthy = generate()
    assert not healthy.findings
    assert [call.inputs["use_cache_branch"].item() for call in healthy.calls[:2]] == [False, True]
    assert healthy.calls[5].inputs["past_key_values.0.encoder.key"].shape == (1, 2, 7, 8)
    [swapped] = generate(planted.swap_caches, 0).findings
    assert swapped.step == 1 and "swapped" in swapped.message


def quantized(fault, folder):
    from onnxruntime.quantization import quantize_dynamic

    # With a reduced range, no processor saturates.
    options = {"op_types_to_quantize": ["MatMul"], "reduce_range": True}
    quantize_dynamic(exported(fault), folder / "int8.onnx", **options)
    return folder / "int8.onnx"


def test_drift_is_no_fault(tmp_path):
    made = onnxscope.generate(quantized(None, tmp_path), PROMPT, 24, exported())
    assert not made.findings and "drift" in " ".join(made.notes)
    assert all(step.kl > 0 and step.agrees is not None for step in made.steps)
    assert made.figures.positions == 24 and made.figures.top1 > 0.8


def test_text_that_drifts_more_is_no_fault(tmp_path):
    """The later tokens are rounded coarsely, so the error jumps, but not at a fixed position."""
    model, prompt = exported(), [*PROMPT, 1, 2, 4, 5, 6, 7]
    [table] = [w for w in model.graph.initializer if w.name == "net.embed.weight"]
    rows = onnx.numpy_helper.to_array(table).copy()
    coarse = np.isin(np.arange(len(rows)), prompt, invert=True)
    rows[coarse] = np.round(rows[coarse] * 2) / 2
    table.CopyFrom(onnx.numpy_helper.from_array(rows, table.name))
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        model, tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"], reduce_range=True
    )
    made = onnxscope.generate(tmp_path / "int8.onnx", prompt, 8, exported())
    errors = [step.reference_error for step in made.steps]
    assert np.median(errors[1:]) > 2 * errors[0] and not made.findings


@pytest.mark.parametrize(("fault", "step"), [("baked_positions", 1), ("clamped_positions", 12)])
def test_a_fault_is_told_from_drift(fault, step, tmp_path):
    made = onnxscope.generate(quantized(fault, tmp_path), PROMPT, 24, exported())
    assert made.first_bad_step == step


@pytest.mark.parametrize("steps", [16, 24])
def test_a_limit_is_found_at_its_own_step_under_heavy_drift(steps):
    def coarse(model):
        """With weights of 4 bits, and so a drift as large as the fault's first effect."""
        for weight in [w for w in model.graph.initializer if "MatMul" in w.name]:
            value, name = onnx.numpy_helper.to_array(weight), weight.name
            scale = np.abs(value).max() / 7
            levels = np.rint(value / scale).astype(np.int8)
            weight.CopyFrom(onnx.numpy_helper.from_array(levels, f"{name}.levels"))
            model.graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}.scale"))
            inputs = [f"{name}.levels", f"{name}.scale"]
            model.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", inputs, [name]))
        return model

    assert not onnxscope.generate(coarse(exported()), PROMPT, steps, exported()).findings
    made = onnxscope.generate(coarse(exported("clamped_positions")), PROMPT, steps, exported())
    assert (made.first_bad_step, made.findings[0].op_type) == (12, "Clip")


def test_a_burst_of_drift_is_no_jump_but_a_rise_that_stays_is_one():
    # Measured on a healthy decoder in int8, and on SmolLM2-135M at 4 bits with a window of 16.
    burst = [0.68, 0.27, 0.31, 1.02, 0.22, 0.39, 0.24, 0.27, 0.41, 0.24, 0.7, 0.87, 1.02, 0.35]
    burst += [0.37, 0.44, 0.45, 0.45, 0.4, 0.41, 0.42, 0.45]
    rise = [0.38, 0.4, 0.38, 0.41, 0.38, 0.36, 0.31, 0.28, 0.3, 0.34, 0.39, 0.33, 0.53, 0.61]
    rise += [0.97, 0.82, 0.75, 0.76, 0.63, 0.62, 0.59, 1.04, 0.86, 0.79, 0.71, 0.65, 0.58, 0.65]
    assert first_jump(burst, [], 1e-4) is None
    assert first_jump(rise, [0.58, 0.36, 0.41, 0.42], 1e-4) == 12
