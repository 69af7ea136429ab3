"""The result of restoring nodes to float."""

from __future__ import annotations

import html
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnxscope.display import (
    Block,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    join_words,
    jsonable,
    size_text,
)
from onnxscope.graph import Graph, Node
from onnxscope.graph.io import file_size
from onnxscope.repairs.mixed_precision.goals import Figures
from onnxscope.repairs.result import Repair

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ACCENT, _GRAY = "#2563eb", "#6b7280"
_TASK_COLUMNS = {"agreement": ("top-1", ".1%"), "kl": ("KL", ".3g")}
_PLOTTED = {
    "snr_db": ("SNR of the worst output (dB)", "%{y:.1f} dB"),
    "agreement": ("top-1 agreement", "%{y:.1%}"),
    "kl": ("KL divergence", "KL %{y:.3g}"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Stage:
    """A mixed model that was run: the stage before, with these `nodes` restored too.

    `effect_snr_db` is what the worst of them alone did to the outputs. `agreement` and `kl` are
    None unless an output holds logits or labels.
    """

    nodes: tuple[str, ...]
    bytes: int
    snr_db: float
    effect_snr_db: float | None = None
    agreement: float | None = None
    kl: float | None = None

    @property
    def figures(self) -> Figures:
        """Internal: its accuracy, to hold against a goal."""
        return Figures(self.snr_db, self.agreement, self.kl)

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return jsonable({name: getattr(self, name) for name in self.__slots__})


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class MixedPrecision(Repair):
    """The Repair that restores some nodes of a quantized or float16 model to float.

    `nodes` are their names, to pass to the quantizer or converter as `keyword`. `stages` are the
    models that were run, starting with the one that was given.

    >>> from onnxscope import example
    >>> int8, fp32 = example("detector_int8.onnx"), example("detector_fp32.onnx")
    >>> repair = onnxscope.fix(int8, example("detector.inputs.npz"), reference=fp32, snr=30)
    >>> repair.nodes, repair.snr_db
    """

    reference: Graph
    target_snr_db: float | None
    keyword: str
    stages: tuple[Stage, ...]
    nodes: tuple[str, ...] = ()
    target_agreement: float | None = None
    target_kl: float | None = None
    samples: int = 1

    @property
    def snr_db(self) -> float:
        """The SNR of the last stage's worst output, in decibels."""
        return self.stages[-1].snr_db

    @property
    def agreement(self) -> float | None:
        """The last stage's share of top-1 answers that agree. None without logits or labels."""
        return self.stages[-1].agreement

    @property
    def kl(self) -> float | None:
        """The last stage's mean KL divergence. None without logits."""
        return self.stages[-1].kl

    def describe(self) -> Sequence[Block]:
        shown = [
            key for key in _TASK_COLUMNS if all(getattr(s, key) is not None for s in self.stages)
        ]
        rows: list[list[Text]] = [
            [
                f"{stage.snr_db:.1f} dB",
                *(format(getattr(stage, key), _TASK_COLUMNS[key][1]) for key in shown),
                size_text(stage.bytes),
                "" if stage.effect_snr_db is None else f"{stage.effect_snr_db:.1f} dB",
                Span(join_words(stage.nodes, most=2), "name") if at else Span("as given", "muted"),
            ]
            for at, stage in enumerate(self.stages)
        ]
        summary = Span(self.summary, "good" if self.ok else "error")
        columns = ["outputs", *(_TASK_COLUMNS[key][0] for key in shown), "size", "effect alone"]
        return [
            Heading([Span(self.original.name, "name"), ": ", summary]),
            Table([*columns, "restored"], rows, numeric=range(len(columns))),
            *([Paragraph(argument_text(self.keyword, self.nodes))] if self.nodes else []),
            *self._closing(),
        ]

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                **Repair.to_dict(self),
                "reference": self.reference.name,
                "reference_bytes": file_size(self.reference),
                "target_snr_db": self.target_snr_db,
                "target_agreement": self.target_agreement,
                "target_kl": self.target_kl,
                "samples": self.samples,
                "snr_db": self.snr_db,
                "agreement": self.agreement,
                "kl": self.kl,
                "bytes": self.stages[-1].bytes,
                self.keyword: self.nodes,
                "stages": self.stages,
            }
        )

    def plot(self) -> Figure:
        """Plot accuracy against size.

        Returns:
            A plotly figure, in which each point is a model that was run.

        >>> repair.plot()
        """
        from plotly import graph_objects

        full = file_size(self.reference)
        unit, scale = ("MB", 1e6) if full >= 1e6 else ("kB", 1e3)
        key = next(key for key in _PLOTTED if getattr(self, f"target_{key}") is not None)
        shown = [stage for stage in self.stages if math.isfinite(getattr(stage, key))]
        texts = (join_words(stage.nodes, most=3) or "as given" for stage in shown)
        figure = graph_objects.Figure(
            graph_objects.Scatter(
                x=[stage.bytes / scale for stage in shown],
                y=[getattr(stage, key) for stage in shown],
                text=[html.escape(text, quote=False) for text in texts],
                mode="lines+markers",
                line={"color": _ACCENT},
                hovertemplate=f"%{{text}}<br>{_PLOTTED[key][1]}, %{{x:.3g}} {unit}<extra></extra>",
            )
        )
        guide = {"line": {"color": _GRAY, "dash": "dot", "width": 1}, "opacity": 1}
        figure.add_hline(
            getattr(self, f"target_{key}"),
            annotation_text="target",
            annotation_position="top left",
            **guide,
        )
        figure.add_vline(
            full / scale, annotation_text="reference", annotation_position="bottom left", **guide
        )
        largest = max(full, *(stage.bytes for stage in self.stages)) / scale
        figure.update_layout(
            template="plotly_white",
            title={
                "text": html.escape(f"{self.original.name}: accuracy against size", quote=False)
            },
            xaxis={"title": f"size ({unit})", "range": [0, 1.05 * largest]},
            yaxis={"title": _PLOTTED[key][0]},
        )
        return figure


def block_list(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The names with which onnxruntime's OnnxModel keeps these nodes in float.

    It shortens a chain of Casts by one link only, so a blocked Cast is left reading float16. One
    that is not blocked drops out of the chain. A Cast of a weight keeps that weight in float.
    """

    def is_in_a_chain(node: Node) -> bool:
        return node.op_type == "Cast" and node.graph.tensor(node.inputs[0]).kind != "initializer"

    return tuple(node.name for node in nodes if node.name and not is_in_a_chain(node))


def argument_text(keyword: str, names: Sequence[str]) -> str:
    """Python's spelling of the argument, which is safe to paste whatever the names hold."""
    return f"{keyword}={json.dumps(list(names), ensure_ascii=False)}"
