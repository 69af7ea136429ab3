"""Findings for the nodes that make a model's outputs differ from run to run."""

from collections.abc import Iterable, Iterator, Sequence

from onnxscope.display import count
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node


def random_findings(nodes: Iterable[Node]) -> Iterator[Finding]:
    """Of nodes known to be random: one finding for the Dropouts, and one for the rest."""
    dropouts: list[Node] = []
    others: list[Node] = []
    for node in nodes:
        (dropouts if node.standard_op == "Dropout" else others).append(node)
    if dropouts:
        flag = dropouts[0].graph.tensor(dropouts[0].input(2)).origin
        kind = "input" if flag.kind == "input" else "constant" if flag.stored else None
        edits = tuple(Edit("stop_dropout", node.id) for node in dropouts)
        yield _finding(
            dropouts,
            "it is in training mode, so it drops other elements on every run",
            "the model was exported in training mode, or F.dropout was called without "
            "training=self.training. onnxruntime's optimizer may remove it; other runtimes need not",
            Fix("call model.eval() before exporting, and pass training=self.training", edits=edits),
            [Source(kind, flag.name, value=True)] if kind else [],  # type: ignore[arg-type]
        )
    if others:
        yield _finding(
            others,
            "it draws random numbers, so the outputs differ from run to run",
            "the model samples, as a VAE or a speech model does; even with a seed, each run of a "
            "session draws anew",
            Fix("if the noise is meant, feed it as an input to make runs comparable"),
            [],
        )


def _finding(
    nodes: Sequence[Node], message: str, cause: str, fix: Fix, sources: list[Source]
) -> Finding:
    first, *rest = nodes
    return Finding(
        kind="nondeterministic",
        severity="warning",
        **first.place(),
        message=message,
        cause=cause,
        sources=(first.as_source(), *sources),
        fix=fix,
        details=(("also", count(len(rest), "more node")),) if rest else (),
        related=tuple(node.id for node in rest),
    )
