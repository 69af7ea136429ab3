"""The figures that people decide on: whether logits or labels give the same answers."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from onnxscope.display import jsonable, number_text
from onnxscope.graph import Graph, Node, is_float
from onnxscope.graph.analysis import (
    CONVERSION_OPS,
    QUANTIZE_OPS,
    SOFTMAX_OPS,
    OpSet,
    edges_into,
    op_set,
    upstream,
)
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.verification.metrics import Array

TaskKind = Literal["logits", "probabilities", "labels"]
_TOP = 5
_BLOCK_ELEMENTS = 1 << 20  # Rows are widened to float64 a block at a time.
# A probability that was rounded to zero counts as this, so that one such row leaves a finite mean.
_LEAST_PROBABILITY = 1e-12
_SUM_TOLERANCE = 0.02  # float16 probabilities sum to 1 within about 1e-3, and bfloat16 within 1e-2.
_LOGITS = re.compile(r"logit|log_?prob|log_?softmax", re.IGNORECASE)
_LABELS = re.compile(r"label|class|pred|token|argmax", re.IGNORECASE)
_NO_CLASSES = re.compile(
    r"emb|feat|hidden|state|pool|latent|box|attention|attn|present|past|cache|coord|regress",
    re.IGNORECASE,
)
_PASSES_ON = CONVERSION_OPS | QUANTIZE_OPS | op_set("Flatten Reshape Squeeze Unsqueeze")
_LINEAR = op_set("Gemm MatMul QLinearMatMul MatMulInteger", microsoft="QGemm MatMulNBits")
_HEAD_OPS = _PASSES_ON | op_set("Add Mul")  # A bias, and the scale of an integer product.
_LEAST_UNNAMED_CLASSES = 5  # With fewer, a nameless Linear may as well regress a box or a point.


@dataclass(frozen=True, slots=True)
class Task:
    """What an output holds, and the axis that its classes run along."""

    kind: TaskKind
    axis: int = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class Flip:
    """A position, without the class axis, where the answer is not the reference's.

    `margin` is how far the reference's answer was ahead of this one in the reference. A small one
    means a near tie. `sample` is set once figures are merged.
    """

    index: tuple[int, ...]
    reference: int | str
    value: int | str
    margin: float | None = None
    sample: int | str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskFigures:
    """How often an output gives the reference's answer, over `positions` rows, tokens or pixels.

    `top1` is the share with the same answer. `top5` is the share where the reference's answer is
    among the model's best five; it is None with five classes or fewer. `kl` is the mean of
    KL(reference || model) in nats, and `max_kl` that of the worst position. Labels have neither.
    """

    kind: TaskKind
    positions: int
    flips: int
    top5: float | None = None
    kl: float | None = None
    max_kl: float | None = None
    first_flip: Flip | None = None

    @property
    def top1(self) -> float:
        """The share of the positions that have the reference's answer."""
        return 1 - self.flips / self.positions

    def text(self) -> Phrase:
        """Internal: the figures in one line, such as `top-1 agrees in 15 of 16, KL 0.01`."""
        text = phrase(
            "{figure} {share} of {positions:,}",
            figure=public("labels agree in" if self.kind == "labels" else "top-1 agrees in"),
            share=public(f"{self.positions - self.flips:,}"),
            positions=public(self.positions),
        )
        if self.top5 is not None:
            within = public(round(self.top5 * self.positions))
            text = phrase("{text}, top-5 in {within:,}", text=text, within=within)
        if self.kl is not None:
            text = phrase("{text}, KL {kl:.3g}", text=text, kl=public(self.kl))
        if (flip := self.first_flip) is None:
            return text
        where = f" at {list(flip.index)}" if flip.index and self.positions > 1 else ""
        where += "" if flip.sample is None else f" in sample {flip.sample}"
        return phrase(
            "{what} {reference} -> {value}{where}; {text}",
            what=public("label" if self.kind == "labels" else "argmax"),
            reference=number_text(flip.reference),
            value=number_text(flip.value),
            where=public(where),
            text=text,
        )

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return jsonable({"top1": self.top1, **asdict(self)})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "TaskFigures":
        """Internal: the inverse of `to_dict`."""
        plain = {name: data[name] for name in cls.__slots__}
        plain |= {name: float(plain[name]) for name in ("kl", "max_kl") if plain[name] is not None}
        if flip := plain["first_flip"]:
            plain["first_flip"] = Flip(**{**flip, "index": tuple(flip["index"])})
        return cls(**plain)


def task_of(graph: Graph, id: str, reference: Value) -> Task | None:
    """What an output holds, going by its name, the ops that make it, and the reference's value.

    Returns None for an embedding, a cache, an image or anything else that has no classes.
    """
    if not isinstance(reference, np.ndarray) or not reference.size:
        return None
    name, makers = graph.tensor(id).name, _makers(graph, id, _PASSES_ON)
    if not is_float(reference.dtype.name):
        is_picked = any(node.op_type.endswith(("ArgMax", "Classifier")) for node in makers)
        return Task("labels") if is_picked or _LABELS.search(name) else None
    is_named = bool(_LOGITS.search(name))
    if not reference.ndim or (_NO_CLASSES.search(name) and not is_named):
        return None
    axis = 1 if reference.ndim > 3 else -1  # A segmentation has its classes as channels.
    softmax = next((node for node in makers if node in SOFTMAX_OPS), None)
    if softmax and (own := softmax.attribute("axis")) is not None and own < reference.ndim:
        axis = own
    if reference.shape[axis] < 2:
        return None
    if reference.min() >= 0 and abs(reference.sum(axis, np.float64) - 1).max() < _SUM_TOLERANCE:
        return Task("probabilities", axis)
    if is_named or (softmax and softmax.op_type == "LogSoftmax"):
        return Task("logits", axis)
    is_wide = reference.ndim == 2 and reference.shape[1] >= _LEAST_UNNAMED_CLASSES
    is_head = is_wide and any(node in _LINEAR for node in _makers(graph, id, _HEAD_OPS))
    return Task("logits") if is_head else None


def _makers(graph: Graph, id: str, through: OpSet) -> list[Node]:
    reached = upstream(graph, [id], lambda node, at: node in through)
    return [node for tensor in reached for _, node, _ in edges_into(graph, tensor)[:1] if node]


def task_figures(
    value: Value, reference: Value, task: Task, where: Array | None = None
) -> TaskFigures | None:
    """Compare the answers of two outputs.

    Args:
        value: The model's output.
        reference: The reference's.
        task: From `task_of`, or `Task("logits")` for what is known to be logits.
        where: Picks the elements that count, such as those that are not padding.

    Returns:
        The figures; or None if the shapes differ, or no position can be judged.

    >>> task_figures(np.array([[1.0, 2.0]]), np.array([[2.0, 1.0]]), Task("logits")).flips
    1
    """
    if not (isinstance(value, np.ndarray) and isinstance(reference, np.ndarray)):
        return None
    if value.shape != reference.shape or not value.size:
        return None
    if task.kind == "labels":
        return _label_figures(value, reference, where)
    ours, theirs = np.moveaxis(value, task.axis, -1), np.moveaxis(reference, task.axis, -1)
    shape, classes = ours.shape[:-1], ours.shape[-1]
    ours, theirs = ours.reshape(-1, classes), theirs.reshape(-1, classes)
    judged = np.isfinite(theirs.max(1))  # A row with a NaN, or all masked, has no answer.
    if where is not None:
        judged &= np.broadcast_to(where, value.shape).all(task.axis).reshape(-1)
    if not (rows := np.flatnonzero(judged)).size:
        return None
    step = max(1, _BLOCK_ELEMENTS // classes)
    blocks = (rows[start : start + step] for start in range(0, rows.size, step))
    with np.errstate(all="ignore"):
        parts = [_per_row(ours[block], theirs[block], task.kind) for block in blocks]
    flipped, within, kl = (np.concatenate(column) for column in zip(*parts, strict=True))
    flip = None
    if flipped.any():
        row = rows[flipped.argmax()]
        got, wanted = int(ours[row].argmax()), int(theirs[row].argmax())
        flip = Flip(
            index=tuple(map(int, np.unravel_index(row, shape))),
            reference=wanted,
            value=got,
            margin=float(theirs[row, wanted]) - float(theirs[row, got]),
        )
    return TaskFigures(
        kind=task.kind,
        positions=rows.size,
        flips=int(flipped.sum()),
        top5=float(within.mean()) if classes > _TOP else None,
        kl=float(kl.mean()),
        max_kl=float(kl.max()),
        first_flip=flip,
    )


def _per_row(ours: Array, theirs: Array, kind: TaskKind) -> tuple[Array, Array, Array]:
    """Whether the answer flips, whether the reference's is in the best five, and the KL."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    rows, wanted = np.arange(len(ours)), theirs.argmax(1)
    broken = ~np.isfinite(ours.max(1))
    flipped = broken | (theirs[rows, ours.argmax(1)] < theirs[rows, wanted])
    # Quantized scores tie often. As in argmax, the earlier class wins a tie.
    own = ours[rows, wanted][:, None]
    ahead = (ours > own) | ((ours == own) & (np.arange(ours.shape[1]) < wanted[:, None]))
    within = ~flipped | (~broken & (ahead.sum(1) < _TOP))
    log_q, log_p = _log_probabilities(ours, kind), _log_probabilities(theirs, kind)
    p = np.exp(log_p)
    kl = np.where(p > 0, p * (log_p - log_q), 0).sum(1)
    return flipped, within, np.where(broken | np.isnan(kl), math.inf, np.maximum(kl, 0))


def _log_probabilities(rows: Array, kind: TaskKind) -> Array:
    logits = np.log(np.maximum(rows, _LEAST_PROBABILITY)) if kind == "probabilities" else rows
    return log_softmax(logits)


def log_softmax(logits: Array, axis: int = -1) -> Array:
    """The logarithm of the softmax, which stays finite for large logits."""
    shifted = logits - logits.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _label_figures(value: Array, reference: Array, where: Array | None) -> TaskFigures | None:
    if value.dtype.kind in "OUS" or reference.dtype.kind in "OUS":
        value, reference = value.astype(str), reference.astype(str)
    judged = np.broadcast_to(True if where is None else where, value.shape)
    differs, flip = np.asarray((value != reference) & judged), None
    if differs.any():
        index = tuple(map(int, np.unravel_index(differs.argmax(), value.shape)))
        flip = Flip(index=index, reference=reference[index].item(), value=value[index].item())
    positions, flips = int(judged.sum()), int(differs.sum())
    figures = TaskFigures(kind="labels", positions=positions, flips=flips, first_flip=flip)
    return figures if positions else None


def merged_figures(samples: Iterable[tuple[int | str | None, TaskFigures]]) -> TaskFigures | None:
    """The figures over many samples, each given with its number or name.

    A result can be merged again, under the name None, so a long sweep need keep only one.
    """
    named = list(samples)
    if not named:
        return None
    parts = [figures for _, figures in named]

    def mean(name: str) -> float | None:
        known = [(getattr(p, name), p.positions) for p in parts if getattr(p, name) is not None]
        return sum(x * n for x, n in known) / sum(n for _, n in known) if known else None

    flips = (
        part.first_flip if sample is None else replace(part.first_flip, sample=sample)
        for sample, part in named
        if part.first_flip
    )
    return TaskFigures(
        kind=parts[0].kind,
        positions=sum(part.positions for part in parts),
        flips=sum(part.flips for part in parts),
        top5=mean("top5"),
        kl=mean("kl"),
        max_kl=max((part.max_kl for part in parts if part.max_kl is not None), default=None),
        first_flip=next(flips, None),
    )


def has_slices(task: Task | None) -> bool:
    """Whether an output's columns are judged one by one.

    Most classes of a distribution are all but zero, and it does no harm to round them away.
    """
    return task is None or task.kind == "logits"
