"""`check`: the model's own faults, and a target's blockers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from onnxscope.checks.blockers import Blocker, Objection, with_restrictions_deferred
from onnxscope.checks.importers.cleared_blockers import ObjectionFinder, Preparer
from onnxscope.checks.importers.dim_rules import dim_objections
from onnxscope.checks.importers.importer import Importer
from onnxscope.checks.importers.kernel_rules import kernel_objections
from onnxscope.checks.importers.model_rules import model_objections
from onnxscope.checks.importers.operator_rules import operator_objections
from onnxscope.checks.importers.profiles import (
    ONNXRUNTIME,
    Profile,
    Target,
    TargetLike,
    load_profile,
)
from onnxscope.checks.importers.shape_rules import shape_objections
from onnxscope.checks.inventory import Inventory, inventory_of
from onnxscope.checks.model.faults import model_checks
from onnxscope.checks.result import Check
from onnxscope.findings import Finding, errors_first
from onnxscope.graph import Graph
from onnxscope.graph.analysis import tensors_that_matter
from onnxscope.incomplete import collect_incomplete
from onnxscope.runtime import ModelLike, Options, load
from onnxscope.runtime.ort import VERSION
from onnxscope.shapes import (
    Analysis,
    Settings,
)
from onnxscope.transforms import lacks_weights

Libraries = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def check(
    model: ModelLike,
    *,
    target: TargetLike | None = None,
    dims: Settings | None = None,
    custom_ops: Libraries | None = None,
) -> Check:
    """List a model's faults, and all that would block a `target`, without running the model.

    Args:
        model: A path, or anything else that `load` takes.
        target: "onnxruntime", the name of a built-in importer, or your own target file or dict.
        dims: Sizes for dims, or shapes for whole inputs, as for `infer_shapes`.
        custom_ops: The paths of custom op libraries, for the onnxruntime target.

    Returns:
        The faults and the blockers.

    >>> from onnxscope import example
    >>> result = onnxscope.check(example("frozen_batch.onnx"), target="wonnx", dims={"batch": 1})
    >>> [finding.op_type for finding in result.findings if finding.kind == "unsupported"]
    """
    return Checker(load(model).root, dims, custom_ops).check(target)


class Checker:
    """Holds one model against any number of targets, and does the work that they share once."""

    def __init__(
        self, graph: Graph, dims: Settings | None = None, custom_ops: Libraries | None = None
    ) -> None:
        self._options = Options.of(custom_ops=custom_ops, threads=1)
        with collect_incomplete() as self._incomplete:
            self._analysis = Analysis(graph, dims)
        self._preparer = Preparer(self._analysis)

    def check(self, target: TargetLike | None, *, faults: bool = True) -> Check:
        """Without `faults`, the result has only the target's blockers."""
        analysis, binding = self._analysis, self._analysis.binding
        about, blockers, preparation, caveats = None, list[Blocker](), None, dict[str, str]()
        if target is not None:
            about, judge, caveats = self._judge(target)
            blockers, preparation = self._preparer.blockers(judge, about.basis)
            blockers = with_restrictions_deferred(blockers) if about.predicted else blockers
        if lacks_weights(analysis.graph):
            caveats = {"snapshot": "what it left out of the model was not checked", **caveats}
        own = _faults(analysis, has_target=target is not None) if faults else ()
        return Check(
            graph=analysis.graph,
            faults=errors_first([*own, *self._incomplete]),
            blockers=tuple(blockers),
            target=about,
            dims={**binding.sizes, **binding.shapes},
            preparation=preparation,
            caveats=tuple(f"{op}: {note}" for op, note in caveats.items()),
            inventory=self._inventory,
        )

    @cached_property
    def _inventory(self) -> Inventory:
        return inventory_of(self._analysis)

    def _judge(self, target: TargetLike) -> tuple[Target, ObjectionFinder, dict[str, str]]:
        if isinstance(target, str) and target.lower() == ONNXRUNTIME:
            about = Target(name=ONNXRUNTIME, version=VERSION, predicted=False)
            return about, partial(kernel_objections, options=self._options), {}
        profile = load_profile(target)
        used = ((use, profile.entry(use.domain, use.op_type)) for use in self._inventory.operators)
        notes = {use.name: entry["note"] for use, entry in used if entry and "note" in entry}
        return profile.target, partial(_objections, profile), notes


def _objections(profile: Profile, analysis: Analysis) -> list[Objection]:
    importer = Importer(profile, analysis)
    rules = (operator_objections, shape_objections, dim_objections, model_objections)
    return [objection for rule in rules for objection in rule(importer)]


def _faults(analysis: Analysis, *, has_target: bool) -> Iterator[Finding]:
    matter = tensors_that_matter(analysis.graph)
    for find in model_checks(analysis, matter, has_target=has_target).values():
        yield from find()
