"""A model as one importer sees it: which entry governs each node, and what counts as constant."""

from collections.abc import Sequence
from functools import cached_property

from onnxscope.checks.importers.profiles import DTYPE_FAMILIES, Entry, Profile
from onnxscope.graph import Node, ValueType
from onnxscope.graph.analysis import Dependence, dependence_of
from onnxscope.shapes import Analysis, constant_tensors

_UNKNOWN = ValueType()


class Importer:
    def __init__(self, profile: Profile, analysis: Analysis) -> None:
        self.profile, self.analysis = profile, analysis
        self.graph, self.rules, self.name = analysis.graph, profile.rules, profile.target.name

    @cached_property
    def entries(self) -> dict[Node, Entry | None]:
        """For every node in running order, its operator's entry with the cases that apply."""
        return {node: self._entry(node) for node in self.graph.walk()}

    def type(self, id: str) -> ValueType:
        return self.analysis.types.get(id, _UNKNOWN)

    def rank(self, id: str) -> int | None:
        shape = self.type(id).shape
        return None if shape is None else len(shape)

    def takes(self, dtype: str, allowed: Sequence[str]) -> bool:
        dtype = self.rules.get("converts", {}).get(dtype, dtype)
        families = tuple(name for name in allowed if name in DTYPE_FAMILIES)
        return dtype in allowed or dtype.startswith(families)

    def constant_means(self, entry: Entry) -> str:
        return entry.get("constant_means", self.rules.get("constant_means", "computable_at_import"))

    def is_constant(self, id: str, meaning: str) -> bool:
        tensor = self.graph.tensor(id).origin
        if meaning.startswith("computable"):
            from_shapes = meaning == "computable_from_shapes"
            return tensor.id in self._computable or (
                from_shapes and dependence_of(self.graph)[tensor.id] <= Dependence.SIZES
            )
        # Exporters route a shared weight through Identity, which an importer passes on as it is.
        seen = set()
        while (maker := tensor.producer) and maker.standard_op == "Identity" and maker not in seen:
            if not maker.input(0) or self.profile.entry("", "Identity") is None:
                break
            seen.add(maker)
            tensor = self.graph.tensor(maker.inputs[0]).origin
        return tensor.kind == "initializer" or (
            tensor.kind == "constant" and meaning != "initializer"
        )

    def is_foldable(self, node: Node) -> bool:
        return all(id in self._computable for id in node.outputs if id)

    @cached_property
    def _computable(self) -> set[str]:
        return constant_tensors(self.analysis)

    def _entry(self, node: Node) -> Entry | None:
        entry = self.profile.entry(node.domain, node.op_type)
        for case in entry.get("cases", ()) if entry else ():
            entry = entry or {}
            if self._applies(node, case.get("when", {}), self.constant_means({**entry, **case})):
                attributes = {**entry.get("attributes", {}), **case.get("attributes", {})}
                entry = {**entry, **case, "attributes": attributes}
        return entry

    def _applies(self, node: Node, when: Entry, meaning: str) -> bool:
        numbers = {
            "opset": node.opset,
            "input_rank": self.rank(node.input(0)),
            "input_count": len(node.inputs),
        }
        if any(numbers[k] is None or is_outside(numbers[k], when[k]) for k in numbers if k in when):
            return False
        constant = [node.input(at) for at in when.get("constant_inputs", ())]
        computed = [node.input(at) for at in when.get("computed_inputs", ())]
        return all(id and self.is_constant(id, meaning) for id in constant) and (
            not computed or any(id and not self.is_constant(id, meaning) for id in computed)
        )


def is_outside(number: int | None, limits: Sequence[int | None] | None) -> bool:
    """False where either is unknown."""
    if number is None or limits is None:
        return False
    least, most = limits
    return (least is not None and number < least) or (most is not None and number > most)


def range_text(limits: Sequence[int | None]) -> str:
    least, most = limits
    if least is None or most is None:
        return f"{least} or above" if most is None else f"{most} or below"
    return str(least) if least == most else f"{least} to {most}"
