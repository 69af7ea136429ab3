"""What a target's general rules have against a model: opsets, dtypes, ranks and structure."""

from collections.abc import Iterator

from onnxscope.checks.blockers import Objection
from onnxscope.checks.importers.importer import Importer, is_outside, range_text
from onnxscope.checks.model.training import drops_at_random
from onnxscope.findings import Source
from onnxscope.graph import Node, Tensor


def model_objections(importer: Importer) -> Iterator[Objection]:
    yield from _opsets(importer)
    for tensor in importer.graph.all_tensors.values():
        if not tensor.bound_to:
            yield from _of_tensor(importer, tensor)
    if importer.rules.get("graph_output_may_feed_node") is False:
        message = f"{importer.name} is listed as refusing a graph output that a node also reads"
        for tensor in importer.graph.outputs:
            for node in tensor.consumers:
                advice = "leave that output out, or end it with an Identity of its own"
                yield Objection("structure", message, node, advice=advice, path=(tensor.id,))
    if importer.rules.get("training_mode") is False:
        message = f"{importer.name} is listed as refusing Dropout in training mode"
        for node in importer.entries:
            if node.standard_op == "Dropout" and drops_at_random(node, surely=True):
                yield Objection("operand", message, node, advice="export after model.eval()")


def _opsets(importer: Importer) -> Iterator[Objection]:
    opsets, limits = importer.graph.opsets, importer.profile.opset
    if limits and is_outside(opsets.get(""), limits):
        yield Objection(
            "version",
            f"the model has opset {opsets['']}, and {importer.name} lists {range_text(limits)}",
            severity=importer.rules.get("bad_opset", "error"),
            advice=f"export with opset {range_text(limits)}",
            sources=(Source("declaration", "opset", value=opsets[""]),),
        )
    if importer.rules.get("other_opset_domains") is False:
        for domain in filter(None, opsets):
            is_used = any(node.domain == domain for node in importer.entries)
            yield Objection(
                "domain",
                f"{importer.name} is listed as refusing a model that imports the domain {domain}",
                advice=None if is_used else "no node uses it, so remove it from opset_import",
                sources=(Source("declaration", "opset", note=domain),),
            )


def _of_tensor(importer: Importer, tensor: Tensor) -> Iterator[Objection]:
    rules, name, found = importer.rules, importer.name, importer.type(tensor.id)
    problems = []
    if "dtypes" in rules and found.kind != "tensor":
        problems.append(("dtype", f"{name} lists only tensors, and no {found.kind} values"))
    elif "dtypes" in rules and found.dtype and not importer.takes(found.dtype, rules["dtypes"]):
        problems.append(("dtype", f"{found.dtype} is not in {name}'s list of dtypes"))
    if "max_rank" in rules and len(found.shape or ()) > rules["max_rank"]:
        problems.append(("rank", f"{name} lists no tensors of a rank above {rules['max_rank']}"))
    if rules.get("sparse_tensors") is False and tensor.is_sparse:
        problems.append(("structure", f"{name} is listed as refusing sparse tensors"))
    for rule, message in problems:
        node = _node_of(tensor)
        if node or tensor.kind == "input":
            sources = () if tensor.producer else (_source_of(tensor),)
            yield Objection(rule, message, node, sources=sources)


def _node_of(tensor: Tensor) -> Node | None:
    return tensor.producer or next(iter(tensor.consumers), None)


def _source_of(tensor: Tensor) -> Source:
    id = None if tensor.id == tensor.name else tensor.id
    return Source("input" if tensor.stored is None else "constant", tensor.name, id=id)
