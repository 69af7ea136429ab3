"""Reads what `generate` is given: the prompt, the further inputs, and a decoder's files."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.errors import InputError, OnnxscopeError, did_you_mean
from onnxscope.generation.loop import Loop, Model
from onnxscope.generation.readings import settled
from onnxscope.graph import Graph
from onnxscope.graph.analysis import GROUP_QUERY_ATTENTION, buffers_of, declared_shape, is_encoders
from onnxscope.graph.io import user_path
from onnxscope.inputs import (
    InputsLike,
    SetupError,
    Value,
    find_tokenizer,
    read_inputs,
    require_tokenizer,
)
from onnxscope.runtime import ModelLike, Options, resolve

_IDS = re.compile(r"[\s\[]*-?\d+([\s,]+-?\d+)*[\s,\]]*")
_WITH_PAST = "_with_past"
_USUAL_BUFFER = 128  # Room for a short prompt and the default steps.


def first_step_of(graph: Graph, given: ModelLike | None) -> Graph | None:
    """The model that takes the prompt: optimum writes it beside a "with past" export."""
    if given is None and graph.path and _WITH_PAST in graph.path.name:
        beside = graph.path.with_name(graph.path.name.replace(_WITH_PAST, ""))
        given = beside if beside.is_file() else None
    if given is None:
        return None
    first = resolve(given).runnable()
    graph.weights.files_read |= first.weights.files_read
    return first


def further_inputs(
    inputs: InputsLike | None, graph: Graph, first: Graph | None
) -> dict[str, Value]:
    """By name. An encoder's `last_hidden_state` stands for the decoder's name for it."""
    if inputs is None:
        return {}
    own = {t.id: t for g in (graph, first or graph) for t in (*g.inputs, *g.defaults)}
    states = [
        id
        for id, t in own.items()
        if is_encoders(id) and t.declared and len(t.declared.shape or ()) == 3
    ]
    if len(states) == 1 and (isinstance(inputs, np.ndarray) or hasattr(inputs, "detach")):
        inputs = {states[0]: inputs}
    values = read_inputs(inputs, first or graph)
    for name in [name for name in values if name not in own]:
        if len(states) != 1 or states[0] in values or np.ndim(values[name]) != 3:
            raise InputError(f"The model has no input {name!r}.{did_you_mean(name, own)}")
        values[states[0]] = values.pop(name)
    return values


def open_loop(
    graph: Graph,
    first: Graph | None,
    further: Mapping[str, Value],
    wiring: Mapping[str, str],
    options: Options,
    buffer: int | None = None,
) -> Loop:
    is_open = any(
        not isinstance(declared_shape(graph.tensor(found.past))[found.axis], int)
        for found in buffers_of(graph)
    )
    if buffer and not (is_open or any(node in GROUP_QUERY_ATTENTION for node in graph.walk())):
        raise OnnxscopeError(
            "Only GroupQueryAttention, or a static cache whose length is open, takes a buffer."
        )
    if is_open and not buffer:
        buffer = _USUAL_BUFFER
    model = Model(graph, further, wiring, options, buffer)
    if first is None:
        return settled(Loop(model), wiring)
    return settled(Loop(model, Model(first, further, wiring_for(first, wiring), options)), wiring)


def wiring_for(graph: Graph, wiring: Mapping[str, str]) -> dict[str, str]:
    """The part of a map that is about another model's inputs too."""
    inputs = {tensor.id for tensor in graph.inputs}
    return {
        key: value
        for key, value in wiring.items()
        if {key, value} & inputs or (key == "logits" and graph.has_tensor(value))
    }


def read_prompt(prompt: Any, loop: Loop, tokenizer: Any) -> tuple[list[int], Any]:
    """The prompt's token ids, and the tokenizer if there is one."""
    graph, tokens = loop.first.graph, loop.first.wiring.tokens
    if isinstance(prompt, str) and _IDS.fullmatch(prompt):
        prompt = list(map(int, re.findall(r"-?\d+", prompt)))
    elif isinstance(prompt, os.PathLike) or (isinstance(prompt, str) and _is_file(prompt)):
        prompt = _ids_in_file(prompt, graph, tokens)
    if isinstance(prompt, str):
        tokenizer = require_tokenizer(graph, tokenizer)
        # Where there is an encoder, the special tokens close a sequence and do not start one.
        is_alone = not any(is_encoders(tensor.id) for tensor in graph.inputs)
        prompt = tokenizer.encode(prompt, add_special_tokens=is_alone).ids
    elif tokenizer is not None:
        tokenizer = find_tokenizer(graph, tokenizer)
    else:
        try:
            tokenizer = find_tokenizer(graph)
        except SetupError:  # Ids need none: it would only have shown their text.
            tokenizer = None
    return _ids(
        prompt[tokens] if isinstance(prompt, Mapping) and tokens in prompt else prompt
    ), tokenizer


def _is_file(text: str) -> bool:
    return bool(re.fullmatch(r"[^\n]{1,250}\.(npy|npz|json)", text))


def _ids_in_file(path: Any, graph: Graph, tokens: str) -> Any:
    path = user_path(path)
    try:
        if path.suffix == ".npy":
            return np.load(path)
        if path.suffix == ".json" and isinstance(ids := json.loads(path.read_bytes()), list):
            return ids
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read the prompt {str(path)!r}: {error}") from None
    values = read_inputs(path, graph)
    if tokens not in values:
        raise InputError(f"{str(path)!r} has no {tokens!r} to take the prompt from.")
    return values[tokens]


def _ids(prompt: Any) -> list[int]:
    try:
        ids = np.asarray(prompt)
    except ValueError:
        ids = np.array(None)
    if not ids.size:
        raise InputError("The prompt is empty. Give at least one token.")
    if ids.dtype.kind not in "iu" or ids.min() < 0:
        raise InputError(f"A prompt is text, or token ids from 0 up; not {prompt!r:.60}.")
    if ids.ndim and ids.size != ids.shape[-1]:
        raise InputError(f"A prompt is one sequence of tokens, and this has shape {ids.shape}.")
    return list(map(int, ids.ravel()))
