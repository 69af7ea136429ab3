"""What a model is made of: operators, opsets, dtypes, and parameters by module."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from types import MappingProxyType
from typing import Any

from onnxscope.display import Block, Displayable, Fields, Heading, Table, count, join_words
from onnxscope.graph import Node
from onnxscope.graph.analysis import module_by_node, weights_of, with_outer_modules
from onnxscope.shapes import Analysis

ONNX_DOMAIN = "ai.onnx"
_MOST_MODULES = 24


@dataclass(frozen=True, slots=True, kw_only=True)
class OperatorUse:
    """`since` is the opset in which this version of the operator came. `nested` counts the nodes
    in subgraphs and functions. `dtypes` are those of all operands and results."""

    domain: str
    op_type: str
    count: int
    nested: int
    opset: int | None
    since: int | None
    dtypes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.op_type if self.domain == ONNX_DOMAIN else f"{self.domain}.{self.op_type}"


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Inventory(Displayable):
    """What a model is made of: its operators, opsets, dtypes and parameters.

    `dtypes` counts tensors. `modules` counts the parameters in each module and all inside it, by
    its path, such as `encoder/layer.0`. A shared weight counts once, where it is first read.
    """

    operators: tuple[OperatorUse, ...]
    opsets: Mapping[str, int]
    dtypes: Mapping[str, int]
    parameters: int
    modules: Mapping[str, int]

    def __repr__(self) -> str:
        return f"<Inventory: {self._tally()}>"

    def describe(self) -> Sequence[Block]:
        operators = [
            (use.name, f"{use.count:,}", str(use.since or use.opset or ""), ", ".join(use.dtypes))
            for use in self.operators
        ]
        modules = [
            (name, f"{number:,}", f"{number / self.parameters:.0%}")
            for name, number in self._outer_modules().items()
        ]
        return [
            *self.summary(),
            Table(("operator", "nodes", "version", "dtypes"), operators, numeric=(1, 2)),
            *(
                [Table(("module", "parameters", "share"), modules, numeric=(1, 2))]
                if modules
                else ()
            ),
        ]

    def summary(self) -> Sequence[Block]:
        """Internal: the inventory in a few lines."""
        rows = [
            ("opsets", ", ".join(f"{domain} {version}" for domain, version in self.opsets.items())),
            ("dtypes", join_words((f"{t} x{n:,}" for t, n in self.dtypes.items()), most=12)),
        ]
        return [Heading(f"Inventory: {self._tally()}"), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {
            "operators": [{**asdict(use), "dtypes": list(use.dtypes)} for use in self.operators],
            "opsets": dict(self.opsets),
            "dtypes": dict(self.dtypes),
            "parameters": self.parameters,
            "modules": dict(self.modules),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Inventory":
        """Internal: the inverse of `to_dict`."""
        uses = ({**use, "dtypes": tuple(use["dtypes"])} for use in data["operators"])
        return cls(
            operators=tuple(OperatorUse(**use) for use in uses),
            parameters=data["parameters"],
            **{key: MappingProxyType(dict(data[key])) for key in ("opsets", "dtypes", "modules")},
        )

    def _tally(self) -> str:
        nodes = count(sum(use.count for use in self.operators), "node")
        kinds = count(len(self.operators), "operator")
        return f"{nodes} of {kinds}, {count(self.parameters, 'parameter')}"

    def _outer_modules(self) -> dict[str, int]:
        """As many levels as fit on a screen; and of the first level, its largest."""
        depths = sorted(name.count("/") for name in self.modules)
        deepest = max(0, depths[_MOST_MODULES] - 1) if len(depths) > _MOST_MODULES else math.inf
        outer = {name: n for name, n in self.modules.items() if name.count("/") <= deepest}
        return (
            outer
            if len(outer) <= _MOST_MODULES
            else dict(Counter(outer).most_common(_MOST_MODULES))
        )


def inventory_of(analysis: Analysis) -> Inventory:
    graph = analysis.graph
    dtypes = {id: t.dtype if t.kind == "tensor" else t.kind for id, t in analysis.types.items()}
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in graph.walk():
        groups.setdefault((node.domain, node.op_type), []).append(node)
    uses = [_use(nodes, dtypes) for nodes in groups.values()]
    modules: Counter[tuple[str, ...]] = Counter()
    scopes = module_by_node(graph)
    for weight in weights_of(graph):
        scope = scopes[weight.reader] if weight.reader else ()
        modules.update({scope[:depth]: weight.parameters for depth in range(len(scope) + 1)})
    as_tree = with_outer_modules(modules)
    return Inventory(
        operators=tuple(sorted(uses, key=lambda use: (-use.count, use.name))),
        opsets=MappingProxyType({d or ONNX_DOMAIN: version for d, version in graph.opsets.items()}),
        dtypes=MappingProxyType(dict(Counter(filter(None, dtypes.values())).most_common())),
        parameters=modules[()],
        modules=MappingProxyType({"/".join(s): modules[s] for s in as_tree if modules[s]}),
    )


def _use(nodes: Sequence[Node], dtypes: Mapping[str, str | None]) -> OperatorUse:
    first = nodes[0]
    seen = {dtypes.get(id) for node in nodes for id in node.inputs + node.outputs}
    return OperatorUse(
        domain=first.domain or ONNX_DOMAIN,
        op_type=first.op_type,
        count=len(nodes),
        nested=sum(node.graph.parent is not None for node in nodes),
        opset=first.opset,
        since=first.schema.since_version if first.schema else None,
        dtypes=tuple(sorted(filter(None, seen))),
    )
