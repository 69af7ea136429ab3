"""Tells a runtime that runs nothing from one that refuses a model's versions or dynamic dims."""

from collections.abc import Iterator

import numpy as np

from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge, Verdict
from onnxscope.crosschecks.parts import Case, Cutter
from onnxscope.crosschecks.reduction import first_true
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph import is_float
from onnxscope.inputs import type_of
from onnxscope.transforms import (
    apply_edits,
    identity_model,
    interface_of,
    is_only_a_stamp,
    one_node_model,
)
from onnxscope.verification import Array

# Those of 2020, which every importer in use reads.
_COMMON_IR_VERSION, _COMMON_OPSET = 7, 13
_PLAIN_RANKS = range(1, 5)
_FEEDS: dict[str, Array] = {"x": np.arange(4, dtype=np.float32).reshape(1, 4)}


def interface_faults(judge: Judge, cutter: Cutter) -> Iterator[Fault]:
    """What the runtime refuses before it looks at any node. Each sets `cutter.edits` to get past it.

    Raises OnnxscopeError if it runs no model at all.
    """
    graph = cutter.graph

    def interface(*, static: bool = False) -> tuple[Case, Verdict]:
        ids = [tensor.id for tensor in graph.inputs] if static else []
        fixed = [Edit("declare", id, {"type": cutter.type(id).to_dict()}) for id in ids]
        passing = interface_of(apply_edits(graph, {}, [*fixed, *cutter.edits])[0])
        feeds = {tensor.name: cutter.value(tensor.id) for tensor in graph.inputs}
        case = Case(passing, feeds, {}, key=(cutter.edits, *(t.declared for t in passing.inputs)))
        return case, judge.verdict(case, cutter)

    if graph.inputs and not interface()[1]:
        return
    yield from _version_faults(judge, cutter)
    if graph.inputs and (found := interface())[1] and not interface(static=True)[1]:
        yield Fault(cutter, *found, subject="dims")


def comes_of_the_cut(fault: Fault, judge: Judge) -> bool:
    """Whether the runtime fails alike on merely passing on the tensors at which we cut.

    Some take no bool or no scalar as an input or output, but have no trouble with one inside.
    """
    cutter, model = fault.cutter, fault.case.graph
    own = {tensor.id for tensor in (*cutter.run.graph.inputs, *cutter.run.graph.outputs)}
    ids = [id for node in fault.nodes for id in (*node.reads, *node.outputs) if cutter.travels(id)]
    ends = {tensor.name for tensor in (*model.inputs, *model.outputs)}
    cut = [id for id in ids if id not in own and cutter.graph.tensor(id).name in ends]

    def passing(feeds: dict[str, Array]) -> Verdict:
        types = {name: type_of(value) for name, value in feeds.items()}
        return judge.verdict(
            Case(identity_model(model, types), feeds, {}, key=(*types.items(),)), cutter
        )

    feeds = {f"x{at}": cutter.value(id) for at, id in enumerate(cut)}
    if all(v.dtype == np.float32 and v.ndim in _PLAIN_RANKS and v.size for v in feeds.values()):
        return False
    return passing(feeds).is_like(fault.verdict) and not passing(_FEEDS)


def passes_through_owners(judge: Judge, cutter: Cutter) -> bool:
    """Whether a value gets through the cutter's `owners` unharmed. If not, they are at fault."""
    made = (id for node in cutter.nodes for id in node.outputs if cutter.travels(id))
    floats = (id for id in made if is_float(cutter.type(id).dtype) and cutter.value(id).any())
    if (id := next(floats, None)) is None:
        return False
    model = identity_model(cutter.run.graph, {"x": cutter.type(id)})
    model = apply_edits(model, {}, cutter.edits)[0]
    case = Case(model, {"x": cutter.value(id)}, {model.outputs[0].name: id}, owners=cutter.owners)
    return not judge.verdict(case, cutter)


def _version_faults(judge: Judge, cutter: Cutter) -> Iterator[Fault]:
    graph = cutter.graph
    own_ir, own_opset = graph.ir_version, graph.opsets.get("", _COMMON_OPSET)
    old_ir, old_opset = min(own_ir, _COMMON_IR_VERSION), min(own_opset, _COMMON_OPSET)

    def probe(op: str, ir_version: int, opset: int) -> tuple[Case, Verdict]:
        model = one_node_model(graph, op, ir_version, opset)
        case = Case(model, _FEEDS, {}, key=(op, ir_version, opset))
        return case, judge.verdict(case, cutter)

    def runs(op: str) -> bool:
        return not (probe(op, own_ir, own_opset)[1] and probe(op, old_ir, old_opset)[1])

    # A second op, in case the first is the very one that it lacks.
    if (op := next(filter(runs, ("Add", "Relu")), None)) is None:
        reply = probe("Relu", old_ir, old_opset)[1].reply
        reason = f"no answer in {reply.seconds:g} s" if reply.ending == "hung" else reply.death
        raise OnnxscopeError(
            f"{judge.program} cannot run even a model of one Add or one Relu, so nothing can be "
            f"said of this model: {reply.brief or reason}"
        )
    if not probe(op, own_ir, own_opset)[1]:
        return
    if (found := probe(op, own_ir, old_opset))[1]:
        own_ir = first_true(old_ir, own_ir, lambda ir: bool(probe(op, ir, old_opset)[1])) - 1
        edit = Edit("set_ir_version", "", {"version": own_ir})
        cutter.edits += (edit,)
        yield Fault(cutter, *found, subject="ir_version", edits=(edit,))
    if (found := probe(op, own_ir, own_opset))[1]:
        newest = first_true(old_opset, own_opset, lambda at: bool(probe(op, own_ir, at)[1])) - 1
        stamp = Edit("set_opset", "", {"version": newest})
        if is_only_a_stamp(graph, stamp):
            cutter.edits += (stamp,)
            yield Fault(cutter, *found, subject="opset", edits=(stamp,))
        else:
            converted = Edit("convert_opset", "", {"version": newest})
            yield Fault(cutter, *found, subject="opset", edits=(converted,))
