"""What a target's entry for an operator has against a node."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnxscope.checks.blockers import Objection, op_name
from onnxscope.checks.importers.importer import Importer, is_outside, range_text
from onnxscope.checks.importers.profiles import Entry
from onnxscope.display import count, join_words
from onnxscope.findings import Source
from onnxscope.graph import Node, attributes_with_defaults, dtype_name, numpy_dtype

# Where the data is not the first input: its position, or None for the output.
_DATA_INPUTS = {"Where": 1, "OneHot": 2, "Loop": 2} | dict.fromkeys(
    """BlackmanWindow Constant ConstantOfShape HammingWindow HannWindow If MelWeightMatrix
    RandomNormal RandomUniform""".split()
)
_CONSTANT_WORDS = {
    "initializer": "an initializer",
    "initializer_or_constant_node": "stored in the file",
    "computable_at_import": "known at import",
    "computable_from_shapes": "computable from constants and shapes",
}
_FALLS_BACK = "the target runs such a node another way, which may cost speed"


def operator_objections(importer: Importer) -> Iterator[Objection]:
    is_lenient = importer.rules.get("bad_operator") == "warning"
    for node, entry in importer.entries.items():
        for objection in _of_node(importer, node, entry):
            yield (
                replace(objection, severity="warning", cause=objection.cause or _FALLS_BACK)
                if is_lenient
                else objection
            )


def _of_node(importer: Importer, node: Node, entry: Entry | None) -> Iterator[Objection]:
    name = importer.name
    if entry is None and node.is_call:
        supported = importer.rules.get("functions")
        if not supported:
            message = f"{name} is not listed as expanding the model's local functions"
            yield Objection("subgraph", message, node, "warning" if supported is None else "error")
    elif entry is None:
        date = importer.profile.target.date
        message = (
            f"{name}'s list of operators{f', dated {date},' if date else ''} lacks {op_name(node)}"
        )
        yield Objection("operator", message, node)
    elif node.bodies and not node.is_call and importer.rules.get("subgraphs") is False:
        yield Objection("subgraph", f"{name} is listed as importing no subgraphs", node)
    elif entry and not (entry.get("folded_when_constant") and importer.is_foldable(node)):
        for restrictions in (_form, _attributes, _operands):
            for objection in restrictions(importer, node, entry):
                yield replace(objection, note=entry.get("note"))


def _form(importer: Importer, node: Node, entry: Entry) -> Iterator[Objection]:
    takes = f"{importer.name} lists {op_name(node)} only"
    if is_outside(node.opset, entry.get("opset")):
        opsets = range_text(entry["opset"])
        yield Objection(
            "opset",
            f"{takes} at opset {opsets}, not {node.opset}",
            node,
            importer.rules.get("bad_opset", "error"),
            advice=f"export with opset {opsets}",
        )
    at = _DATA_INPUTS.get(node.op_type, 0)
    data = node.input(at) if at is not None else next(iter(node.outputs), "")
    dtype, rank = importer.type(data).dtype, importer.rank(data)
    if dtype and "dtypes" in entry and not importer.takes(dtype, entry["dtypes"]):
        listed = join_words(entry["dtypes"], most=12, last="or")
        yield Objection("dtype", f"{takes} for {listed}, not {dtype}", node)
    if is_outside(rank, entry.get("input_rank")):
        message = f"{takes} for an input of rank {range_text(entry['input_rank'])}, not {rank}"
        yield Objection("rank", message, node, about=takes)
    if sum(map(bool, node.outputs)) > entry.get("max_outputs", math.inf):
        yield Objection("operand", f"{takes} with {count(entry['max_outputs'], 'output')}", node)
    if entry.get("only_when_constant") and importer.is_foldable(node):
        message = f"{takes} once it is folded to a constant, which it can be"
        yield Objection("constant_input", message, node, "warning")
    elif entry.get("only_when_constant"):
        message = f"{takes} once it is folded to a constant, and its inputs are not constant"
        yield Objection("constant_input", message, node)
    if entry.get("dropped"):
        message = f"{importer.name} is listed as dropping this form of {op_name(node)}"
        yield Objection("operand", message, node)


def _attributes(importer: Importer, node: Node, entry: Entry) -> Iterator[Objection]:
    if not entry.keys() & {"attributes", "required_attributes", "symmetric_pads"}:
        return
    # A Constant's value would be read for nothing.
    values = {} if node.op_type == "Constant" else attributes_with_defaults(node)
    written = node.attribute_names
    problems = {}
    for name, allowed in entry.get("attributes", {}).items():
        value = values.get(name)
        if not allowed and name in written:
            problems[name] = f"without the attribute {name}"
        elif allowed and value is not None and not _allows(importer, node, name, value, allowed):
            listed = join_words((_spelled(node, name, one) for one in allowed), last="or")
            problems[name] = f"where `{name}` is {listed}, not {_spelled(node, name, value)}"
    for name in entry.get("required_attributes", ()):
        if name not in written:
            problems.setdefault(name, f"with the attribute {name} written in the file")
    pads = values.get("pads") if entry.get("symmetric_pads") else None
    if isinstance(pads, tuple) and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        problems["pads"] = f"with symmetric pads, not {list(pads)}"
    for name, problem in problems.items():
        yield Objection(
            "attribute",
            f"{importer.name} lists {op_name(node)} only {problem}",
            node,
            importer.rules.get("bad_attribute", "error"),
            about=(op_name(node), name),
        )


def _allows(importer: Importer, node: Node, name: str, value: Any, allowed: list[Any]) -> bool:
    spellings = [value]
    rank = importer.rank(node.outputs[0] if node.op_type == "OneHot" else node.input(0))
    if name == "axis" and rank and isinstance(value, int):
        spellings.append(value + rank if value < 0 else value - rank)
    return any(_is_same(one, other) for one in spellings for other in allowed)


def _is_same(value: Any, listed: Any) -> bool:
    if isinstance(value, tuple) and isinstance(listed, list | tuple):
        return len(value) == len(listed) and all(map(_is_same, value, listed))
    if isinstance(value, float) and isinstance(listed, int | float):
        return math.isclose(value, listed, rel_tol=1e-6)  # Attributes are float32.
    return isinstance(value, int | str) and value == listed


def _spelled(node: Node, name: str, value: Any) -> str:
    if (node.op_type, name) == ("Cast", "to") and isinstance(value, int):
        return dtype_name(numpy_dtype(value)) or str(value)
    return str(list(value) if isinstance(value, tuple) else value)


def _operands(importer: Importer, node: Node, entry: Entry) -> Iterator[Objection]:
    takes, meaning = f"{importer.name} lists {op_name(node)} only", importer.constant_means(entry)
    for at in entry.get("constant_inputs", ()):
        if (id := node.input(at)) and not importer.is_constant(id, meaning):
            tensor = importer.graph.tensor(id).origin
            maker = tensor.producer
            yield Objection(
                "constant_input",
                f"{takes} where its input `{node.input_names[at]}` is {_CONSTANT_WORDS[meaning]}",
                node,
                cause=f"here it is made by {maker.op_type}" if maker else "here it is an input",
                sources=(maker.as_source() if maker else Source("input", tensor.name),),
            )
    for at in entry.get("non_initializer_inputs", ()):
        if (id := node.input(at)) and importer.graph.tensor(id).origin.kind == "initializer":
            yield Objection("operand", f"{takes} where no operand is an initializer", node)
    for at in entry.get("absent_inputs", ()):
        # Before opset 13, Resize's unused operands are empty tensors.
        if (id := node.input(at)) and importer.type(id).shape != (0,):
            yield Objection("operand", f"{takes} without the input `{node.input_names[at]}`", node)
