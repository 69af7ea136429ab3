"""A check as a Markdown task list, to file with an importer's maintainers."""

import re
from collections.abc import Iterator, Sequence
from importlib import import_module

from onnxscope.checks.blockers import Blocker
from onnxscope.checks.result import Check
from onnxscope.display import count, printable
from onnxscope.findings import Finding

# Of these, `@` and `#` would notify a person or link an issue, and `:` may begin a link.
_MARKUP = re.compile(r"([\\`*_\[\]<>|~&$!]|(?<=[a-z]):(?=//)|(?<=www)\.)", re.IGNORECASE)
_REFERENCE = re.compile(r"([@#])(?=\w)")


def checklist(result: Check) -> str:
    graph, target, inventory = result.graph, result.target, result.inventory
    title = f"What blocks {_code(graph.name)} in {_text(target.name)}" if target else None
    opsets = ", ".join(f"{domain} {version}" for domain, version in inventory.opsets.items())
    nodes = count(sum(use.count for use in inventory.operators), "node")
    facts = [f"- Model: {nodes}, opset {_text(opsets)}, IR version {graph.ir_version}"]
    facts += [f"- Exporter: {_text(graph.exporter)}"] if graph.exporter else []
    facts += [f"- Input {_code(t.name)}: {_code(str(t.declared))}" for t in graph.inputs[:12]]
    facts += [f"- Bound: {_code(f'{name}={size}')}" for name, size in result.dims.items()]
    basis = f", {_text(target.basis)}" if target else ""
    release = import_module("onnxscope").__version__  # It is above every layer.
    parts = [
        f"## {title or f'Check of {_code(graph.name)}'}",
        f"Found by onnxscope {release}{basis}. The model was not run.",
        "\n".join(facts),
    ]
    missing = [blocker for blocker in result.blockers if blocker.rule == "operator"]
    others = [blocker for blocker in result.blockers if blocker.rule != "operator"]
    missing.sort(key=lambda blocker: blocker.finding.op_type or "")
    parts += _section("Missing operators", [_operator(result, blocker) for blocker in missing])
    parts += _section("Restrictions", [_item(b.finding, b.deferred) + _fate(b) for b in others])
    parts += _section("Faults of the model itself", list(map(_item, result.faults)))
    if result.preparation and (achieved := result.preparation_text()):
        parts += ["### Workaround", f"{_code(result.preparation.command)} {achieved}."]
    if not result.findings:
        parts.append("Nothing was found.")
    return "\n\n".join(parts) + "\n"


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"### {title}"
        yield "\n".join(f"- [ ] {item}" for item in items)


def _operator(result: Check, blocker: Blocker) -> str:
    node = result.graph.node(blocker.nodes[0])
    place = node.domain or "ai.onnx", node.op_type
    use = next(use for use in result.inventory.operators if (use.domain, use.op_type) == place)
    facts = [count(len(blocker.nodes), "node"), f"opset {use.opset}", ", ".join(use.dtypes)]
    return f"{_code(use.name)}: {_text('; '.join(filter(None, facts)))}{_fate(blocker)}"


def _item(finding: Finding, is_deferred: bool = False) -> str:
    blocks = finding.severity == "error" or is_deferred
    text = _text(finding.message) + ("" if blocks else " (a warning)")
    if finding.node:
        more = f" and {count(len(finding.related), 'more node')}" if finding.related else ""
        text += f". At {_code(finding.node)}{more}"
    return f"{text}. Cause: {_text(finding.cause.rstrip('.'))}" if finding.cause else text


def _fate(blocker: Blocker) -> str:
    return " *(gone with the workaround)*" if blocker.prepared == "gone" else ""


def _text(words: str) -> str:
    """Our own messages mark names with backticks; all else that Markdown would read is escaped."""
    parts = printable(words).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return "".join(_code(part) if at % 2 else _escaped(part) for at, part in enumerate(parts))


def _escaped(words: str) -> str:
    return _REFERENCE.sub(r"\1&#8203;", _MARKUP.sub(r"\\\1", words))


def _code(name: str) -> str:
    name = printable(name) or " "
    fence = "`" * (max(map(len, re.findall("`+", name)), default=0) + 1)
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"
