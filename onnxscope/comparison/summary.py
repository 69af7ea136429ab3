"""A comparison in a screenful: the verdict, the findings and the rankings."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from onnxscope.comparison.tensor_differences import Difference
from onnxscope.comparison.wording import decibel_text, extent_text, slice_text
from onnxscope.display import (
    Block,
    Fields,
    Heading,
    Span,
    Table,
    Text,
    count,
    join_words,
    to_text,
)

if TYPE_CHECKING:
    from onnxscope.comparison.result import Comparison, ModuleError

MOST_LINES = 44  # Of the command's 50; the rest are for what it adds.
_ENOUGH_MODULES = 5


def describe(comparison: "Comparison", top: int | None) -> Sequence[Block]:
    if top is not None:
        return list(_blocks(comparison, top, len(comparison.findings)))
    for rows, findings in ((8, 4), (5, 3), (4, 2), (3, 1), (1, 1)):
        blocks = list(_blocks(comparison, rows, findings))
        if to_text(blocks).count("\n") < MOST_LINES:
            break
    return blocks


def _blocks(comparison: "Comparison", rows: int, findings: int) -> Iterator[Block]:
    verdict = Span("match", "good") if comparison.match else Span("mismatch", "error")
    names = Span(comparison.graph.name, "name"), Span(comparison.reference, "name")
    yield Heading([verdict, "  ", names[0], " against ", names[1]])
    yield Fields(list(_summary(comparison, rows)))
    for finding in comparison.findings[:findings]:
        yield from finding.describe()
    if (more := len(comparison.findings) - findings) > 0:
        yield Heading(Span(f"and {count(more, 'more finding')}", "muted"))
    # When the reference is at fault, a ranking of the model's nodes would only mislead.
    if comparison.match or any("reference_mode" in f.facts for f in comparison.findings):
        return
    yield from _nodes(comparison, rows)
    yield from _modules(comparison, min(rows, 6) if rows <= 8 else rows)


def _summary(comparison: "Comparison", rows: int) -> Iterator[tuple[str, Text]]:
    wrong = sum(not found.match for found in comparison.tensors.values())
    same = comparison.worst is None
    state = (
        f"{wrong:,} outside tolerance"
        if wrong
        else "all identical"
        if same
        else "all within tolerance"
    )
    yield (
        "compared",
        count(comparison.compared, "tensor") + (f", {state}" if comparison.compared else ""),
    )
    first, worst, outputs = comparison.first_divergence, comparison.worst, comparison.outputs
    if first and first.tensor not in outputs:
        yield "starts at", _at(comparison, first)
    if worst and worst is not first and worst.tensor not in outputs:
        yield "worst at", _at(comparison, worst)
    ends = sorted(
        outputs.values(),
        key=lambda found: (
            found.match,
            not (found.hides or (found.task and found.task.flips)),
            found.snr_db,
        ),
    )
    for at, found in enumerate(ends[: max(rows // 2, 1)]):
        yield "" if at else "ends at", [Span(found.tensor, "name"), f" {_numbers(found)}"]
        if found.task and not found.match:
            yield "", Span(found.task.text(), "error" if found.task.flips else "good")
        if found.worst_slice and (found.hides or (at == 0 and not found.match)):
            text = slice_text(found.tensor, found.worst_slice)
            yield "", Span(text, "error") if found.hides else Span(f"at worst, {text}", "muted")
    if (more := len(ends) - max(rows // 2, 1)) > 0:
        yield "", Span(f"and {count(more, 'more output')}", "muted")
    if comparison.unmatched:
        names = join_words(comparison.unmatched, most=2 if rows <= 8 else rows)
        yield "unmatched", Span(names, "muted")
    for domain, (own, other) in comparison.opsets.items():
        yield "opsets", f"{domain} {own}, and {other} in the reference"
    if changes := _changes(comparison):
        yield "the files", changes


def _at(comparison: "Comparison", found: Difference) -> Text:
    node = comparison.graph.node(found.node) if found.node else None
    iterations = comparison.graph.address(found.tensor).iterations
    where = [f"{node.op_type} ", Span(node.label, "name")] if node else [Span(found.tensor, "name")]
    when = f", iteration {', '.join(map(str, iterations))}" if iterations else ""
    measured = math.isfinite(found.scaled_snr_db)
    return [
        *where,
        when,
        f": {decibel_text(found.scaled_snr_db) if measured else extent_text(found)}",
    ]


def _numbers(found: Difference) -> str:
    if found.identical or found.cosine is None or found.max_abs is None:
        return extent_text(found)
    return f"{extent_text(found)}, max error {found.max_abs:.3g}, cosine {found.cosine:.6g}"


def _changes(comparison: "Comparison") -> str:
    unique = {(c.kind, c.rounding, c.name if c.kind == "weight" else c) for c in comparison.changes}
    kinds: Counter[tuple[str, bool]] = Counter((kind, rounding) for kind, rounding, _ in unique)
    phrases = (
        (("weight", False), "weight", "changed"),
        (("attribute", False), "attribute", "changed"),
        (("op", False), "op", "changed"),
        (("inputs", False), "node", "rewired"),
        (("weight", True), "weight", "rounded"),
        (("added", False), "node", "only in the model"),
        (("removed", False), "node", "only in the reference"),
    )
    return ", ".join(f"{count(kinds[key], noun)} {how}" for key, noun, how in phrases if kinds[key])


def _nodes(comparison: "Comparison", rows: int) -> Iterator[Block]:
    ranked = list(comparison.blame)
    if len(ranked) < 2:
        return
    has_effects = any(blame.effect_snr_db is not None for blame in ranked)
    shown = f"the worst {rows} of {len(ranked):,}" if len(ranked) > rows else str(len(ranked))
    yield Heading(f"Nodes by {'effect on the outputs' if has_effects else 'own error'} ({shown})")
    columns = ["effect"] * has_effects + ["own", "inherited", "total"]
    table: list[list[Text]] = []
    for blame in ranked[:rows]:
        levels = [blame.effect_snr_db] * has_effects
        levels += [blame.own_snr_db, blame.inherited_snr_db, blame.total_snr_db]
        numbers = ["" if level is None else _level(level) for level in levels]
        table.append(
            [*numbers, blame.op_type, Span(blame.node, "name" if blame.significant else "muted")]
        )
    yield Table([*columns, "op", "node"], table, numeric=range(len(columns)))


def _modules(comparison: "Comparison", rows: int) -> Iterator[Block]:
    modules = _at_a_useful_depth([m for m in comparison.modules if m.own_snr_db < math.inf])
    if len(modules) < 2:
        return
    yield Heading("Modules by own error")
    table = [[_level(m.own_snr_db), _level(m.snr_db), Span(m.name, "name")] for m in modules[:rows]]
    yield Table(["own", "worst tensor", "module"], table, numeric=(0, 1))  # type: ignore[arg-type]


def _at_a_useful_depth(modules: Sequence["ModuleError"]) -> list["ModuleError"]:
    """The shallowest cut through the tree that tells several modules apart."""
    parents = {module.scope[:-1] for module in modules}
    cut: list[ModuleError] = []
    for depth in range(1, max((len(module.scope) for module in modules), default=0) + 1):
        cut = [
            m
            for m in modules
            if len(m.scope) == depth or (len(m.scope) < depth and m.scope not in parents)
        ]
        if len(cut) >= _ENOUGH_MODULES:
            break
    return cut


def _level(snr_db: float) -> str:
    return "none" if snr_db == math.inf else decibel_text(snr_db)
