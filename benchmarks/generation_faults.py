"""`generate` on real decoders: no alarm on those that work, and the step of each planted fault.

python -m benchmarks.generation_faults [NAME ...] [--optimum-python PYTHON]

The exit status is 1 if any answer is wrong.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import onnxscope
from benchmarks.healthy import built
from tests.support.planted import change_positions, set_window, shorten_rotary_tables, swap_caches

TEXT = "The capital of France is"  # Five tokens, for GPT-2 and for SmolLM2.
PROMPTS = {"smollm2_fp32": TEXT, "smollm2_int4": TEXT, "distilgpt2": TEXT}
PROMPTS |= {"whisper.decoder": "50258 50259 50359 50363", "t5.decoder": "0"}
EVERY_LAYER = range(30)


@dataclass(frozen=True)
class Case:
    """`step` is the first bad one. `file` is another of the export's files."""

    model: str
    title: str
    step: int | None = None
    plant: Callable[[onnx.ModelProto], None] | None = None
    reference: str | None = None
    file: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


_swap = partial(swap_caches, layer=3)
_short = partial(shorten_rotary_tables, rows=16)
_window = partial(set_window, size=16, layers=EVERY_LAYER)
CASES = [
    Case("smollm2_fp32", "as exported"),
    Case("smollm2_fp32", "with a shared buffer", options={"buffer": 64}),
    Case("smollm2_fp32", "against torch", reference="HuggingFaceTB/SmolLM2-135M-Instruct"),
    Case("smollm2_fp32", "swapped caches", 1, _swap),
    Case("smollm2_fp32", "a short rotary table", 12, _short),
    Case("smollm2_fp32", "a window", 12, partial(_window, layers=[9]), "smollm2_fp32"),
    Case("smollm2_int4", "as exported"),
    Case("smollm2_int4", "against fp32", reference="smollm2_fp32"),
    Case("smollm2_int4", "swapped caches", 1, _swap),
    Case("smollm2_int4", "a short rotary table", 12, _short),
    Case("smollm2_int4", "a window, against fp32", 12, _window, "smollm2_fp32"),
    Case("distilgpt2", "as exported"),
    Case("distilgpt2", "against torch", reference="distilbert/distilgpt2"),
    Case("distilgpt2", "swapped caches", 1, _swap),
    Case(
        "distilgpt2",
        "clamped positions, against torch",
        12,
        partial(change_positions, op="Min", number=15),
        "distilbert/distilgpt2",
    ),
    Case("whisper.decoder", "merged"),
    Case("whisper.decoder", "in two files", file="decoder_with_past_model.onnx"),
    Case("whisper.decoder", "against torch", reference="openai/whisper-tiny"),
    Case("whisper.decoder", "swapped caches", 1, _swap),
    Case(
        "whisper.decoder",
        "stuck positions",
        1,
        partial(change_positions, op="Mul", number=0, branch=1),
    ),
    Case("t5.decoder", "merged"),
    Case("t5.decoder", "in two files", file="decoder_with_past_model.onnx"),
    Case("t5.decoder", "against torch", reference="google-t5/t5-small"),
    Case("t5.decoder", "swapped caches", 1, _swap),
]


def encoded(folder: Path) -> dict[str, np.ndarray] | None:
    """The outputs of the encoder beside a decoder, if there is one."""
    if not (path := folder / "encoder_model.onnx").exists():
        return None
    session = ort.InferenceSession(path)
    ids = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "input_features": noise}
    feeds = {given.name: known[given.name] for given in session.get_inputs()}
    return {"last_hidden_state": session.run(None, feeds)[0]}


def module_of(repository: str) -> Any:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(repository)
    kind = getattr(transformers, config.architectures[0])
    return kind.from_pretrained(repository, dtype=torch.float32).eval()


def is_right(case: Case, optimum_python: str) -> bool:
    path = built(case.model, optimum_python)[0]
    path = path.with_name(case.file or path.name)
    model: Any = path
    if case.plant:
        case.plant(model := onnx.load(path))
    reference: Any = case.reference
    if reference:
        reference = (
            module_of(reference) if "/" in reference else built(reference, optimum_python)[0]
        )
    made = onnxscope.generate(
        model,
        PROMPTS[case.model],
        reference=reference,
        inputs=encoded(path.parent),
        tokenizer=path.with_name("tokenizer.json"),
        progress=False,
        **case.options,
    )
    right = made.first_bad_step == case.step and (case.step is not None or not made.findings)
    said = [f"step {f.step}, {f.node}: {f.message}" for f in made.findings]
    print(
        "ok   " if right else "WRONG",
        f"{case.model}, {case.title}:",
        *said or ["nothing"],
        flush=True,
    )
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROMPTS))
    parser.add_argument("--optimum-python", default=sys.executable)
    arguments = parser.parse_args()
    cases = [case for case in CASES if case.model in arguments.names]
    sys.exit(sum(not is_right(case, arguments.optimum_python) for case in cases) > 0)


if __name__ == "__main__":
    main()
