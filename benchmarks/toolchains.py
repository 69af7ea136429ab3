"""Models that work, as their real toolchains write them, each with inputs as a user would feed.

python -m benchmarks.toolchains NAME FOLDER [--optimum-python PYTHON]
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.models import inputs_path, model_path
from tests.support.toolchains import (
    decoding_steps,
    in_float16,
    in_four_bit_qdq,
    optimized_bert,
    table_pipeline,
    text_pipeline,
)

Feeds = dict[str, np.ndarray]
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Recipe:
    """`build(folder, optimum's Python)` writes `filename`. `steps(model)` gives sets of inputs."""

    build: Callable[[Path, str], object]
    steps: Callable[[Path], dict[str, Feeds]]
    filename: str = "model.onnx"


def _optimum(repository: str, task: str, folder: Path, python: str) -> None:
    export = [python, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
    subprocess.run([*export, "--model", repository, "--task", task, folder], check=True)


def _genai(precision: str, folder: Path, python: str) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", _SMOLLM2]
    options = ["-p", precision, "-e", "cpu", "-o", folder, "-c", folder.parent / "genai_downloads"]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


def _from_minilm(convert: Callable[[onnx.ModelProto], onnx.ModelProto]) -> Recipe:
    return Recipe(
        lambda folder, _: onnx.save(
            convert(onnx.load(model_path("minilm"))), folder / "model.onnx"
        ),
        partial(_saved_inputs, "minilm"),
    )


def _made(make: Callable[[], tuple[onnx.ModelProto, Feeds]]) -> Recipe:
    return Recipe(
        lambda folder, _: onnx.save(make()[0], folder / "model.onnx"),
        lambda _: {"inputs": make()[1]},
    )


def _linked(name: str) -> Recipe:
    """A model that the other benchmarks use too."""
    return Recipe(
        lambda folder, _: (folder / "model.onnx").symlink_to(model_path(name)),
        partial(_saved_inputs, name),
    )


def _saved_inputs(name: str, model: Path) -> dict[str, Feeds]:
    return {"inputs": dict(np.load(inputs_path(name)))}


def _spectrogram(model: Path) -> dict[str, Feeds]:
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000))
    return {"inputs": {"input_features": features.astype(np.float32)}}


_MERGED = "decoder_model_merged.onnx"
_whisper = partial(_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past")
_t5 = partial(_optimum, "google-t5/t5-small", "text2text-generation-with-past")
_gpt2 = partial(_optimum, "distilbert/distilgpt2", "text-generation-with-past")
# The part of a name before a dot is its folder, so one export can give several models.
RECIPES = {
    "whisper.decoder": Recipe(_whisper, decoding_steps, _MERGED),
    "whisper.encoder": Recipe(_whisper, _spectrogram, "encoder_model.onnx"),
    "t5.decoder": Recipe(_t5, decoding_steps, _MERGED),
    "distilgpt2": Recipe(_gpt2, decoding_steps),
    "smollm2_fp32": Recipe(partial(_genai, "fp32"), decoding_steps),
    "smollm2_int4": Recipe(partial(_genai, "int4"), decoding_steps),
    "bert_optimized": _from_minilm(partial(optimized_bert, heads=12, width=384)),
    "bert_float16": _from_minilm(in_float16),
    "bert_4bit_qdq": _from_minilm(in_four_bit_qdq),
    "resnet18_qdq": _linked("resnet18_int8"),
    "kokoro": _linked("kokoro"),
    "sklearn_table": _made(table_pipeline),
    "sklearn_text": _made(text_pipeline),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optimum-python", default=sys.executable)
    arguments = parser.parse_args()
    recipe, folder = RECIPES[arguments.name], arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    if not (model := folder / recipe.filename).exists():
        recipe.build(folder, arguments.optimum_python)
    for step, feeds in recipe.steps(model).items():
        plain = {n: a.astype(str) if a.dtype.hasobject else a for n, a in feeds.items()}
        np.savez(folder / f"{arguments.name}.{step}.npz", **plain)


if __name__ == "__main__":
    main()
