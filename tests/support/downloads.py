"""Full-size public models, kept in the Hugging Face cache. Mark their tests `network`."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download


def minilm_inputs(rng, batch, length):
    ids = rng.integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    for row in range(batch):
        end = length - 2 * row  # later rows are padded
        ids[row, 0], ids[row, end - 1] = 101, 102  # [CLS], [SEP]
        ids[row, end:] = mask[row, end:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def piper_inputs(rng, batch, length):
    ids = rng.integers(14, 60, (batch, length))
    ids[:, 1::2] = 0  # a pad between phonemes
    ids[:, 0], ids[:, -1] = 1, 2  # start, end
    return {
        "input": ids,
        "input_lengths": np.full(batch, length, np.int64),
        "scales": np.array([0.667, 1.0, 0.8], np.float32),  # noise, length, noise width
    }


def kokoro_inputs(rng, batch, length):
    ids = rng.integers(43, 69, (batch, length))
    ids[:, 0] = ids[:, -1] = 0
    return {
        "input_ids": ids,
        "style": rng.normal(0, 0.1, (batch, 256)).astype(np.float32),  # not a real voice
        "speed": np.ones(1, np.float32),
    }


MINILM = "Xenova/all-MiniLM-L6-v2"
# name: (repository, file, input maker, the (batch, length) of each input set)
MODELS = {
    "minilm": (MINILM, "onnx/model.onnx", minilm_inputs, [(2, 13), (3, 29)]),
    "minilm_int8": (MINILM, "onnx/model_quantized.onnx", minilm_inputs, [(2, 13), (3, 29)]),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        piper_inputs,
        [(1, 23), (3, 13)],
    ),
    "kokoro": (
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        kokoro_inputs,
        [(1, 7), (1, 13)],
    ),
}


def full_size_path(name):
    repository, filename, _, _ = MODELS[name]
    try:
        return Path(hf_hub_download(repository, filename, local_files_only=True))
    except FileNotFoundError:
        return Path(hf_hub_download(repository, filename))


def full_size_inputs(name, which="inputs"):
    """Seeded inputs: `inputs`, or `inputs2` at another size."""
    _, _, make_inputs, sizes = MODELS[name]
    rng = np.random.default_rng(0)
    return dict(
        zip(("inputs", "inputs2"), [make_inputs(rng, *size) for size in sizes], strict=True)
    )[which]
