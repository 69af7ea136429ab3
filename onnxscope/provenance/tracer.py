"""Follows one element backwards, index by index, to where it came from."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from onnxscope.display import shape_text
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.findings import Source
from onnxscope.graph import Address
from onnxscope.graph.analysis import Dependence, dependence_of
from onnxscope.incomplete import BUGS, report_incomplete
from onnxscope.provenance import subgraphs
from onnxscope.provenance.attribution import weightiest
from onnxscope.provenance.extents import Extents
from onnxscope.provenance.result import Hop, Trace
from onnxscope.provenance.rules.probed import PROBED_OPS
from onnxscope.provenance.steps import Element, Extent, Lead, Step, Values, element_rules
from onnxscope.runtime import ModelLike, Run, resolve

_MOST_CONTRIBUTORS = 300


def trace(run: ModelLike, tensor: str | Address, index: int | Sequence[int] = ()) -> Trace:
    """Follow one element back to the input element, input dim or constant that made it.

    Args:
        run: A Run, or a result or snapshot that holds one.
        tensor: The tensor's id or address.
        index: The element's index. A scalar needs none.

    Returns:
        The source, and each element on the way from it.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> onnxscope.trace(run, "max_pool2d", (0, 0, 1, 1)).source
    """
    held = resolve(run).run
    if held is None:
        raise OnnxscopeError("A trace needs values: pass a Run, or a result or snapshot with one.")
    address, value = held.graph.address(tensor), held[tensor]
    if not isinstance(value, np.ndarray):
        raise OnnxscopeError(
            f"{str(address)!r} is {held.type(tensor)}; only a tensor can be traced."
        )
    return Tracer(held).trace(Element(address, _checked(index, value.shape, address)))


class TrailEnds(Exception):
    """Why an element cannot be followed further."""


class Tracer:
    """Traces elements of one run.

    With `to_inputs`, a trail that would end at a scalar constant, such as a mask's -inf, turns to
    whatever chose that constant.
    """

    def __init__(self, run: Run, *, to_inputs: bool = False) -> None:
        self.values = Values(run)
        self.extents = Extents(self.values)
        self._graph, self._to_inputs = run.graph, to_inputs

    def trace(self, start: Lead, *, innocent: Collection[Lead] = ()) -> Trace:
        """Leads in `innocent` are followed only where there is no other."""
        trail: list[Element] = []
        lead = start
        while isinstance(lead, Element):
            trail.append(lead)
            tensor = self._graph.tensor(lead.address.id)
            try:
                leads = self.leads(lead)
            except TrailEnds as end:
                node = tensor.producer or tensor.graph.owner
                assert node is not None
                return Trace(self._hops(trail), (node.as_source(str(end)),))
            if leads:
                lead = weightiest(self.values, tensor.producer, leads, innocent)
            elif counter := self._loop_counter_in(trail):
                del trail[counter[0] + 1 :]
                lead = counter[1]
            else:
                return Trace(self._hops(trail), (self._source(lead),))
        extent_hops, sources = self.extents.follow(lead)
        return Trace((*extent_hops, *self._hops(trail)), tuple(sources))

    def leads(self, element: Element) -> Sequence[Lead]:
        """What directly made an element: nothing, for an input's or a constant's. Raises TrailEnds."""
        (id, iterations), index = element
        tensor = self._graph.tensor(id)
        node = tensor.producer
        if tensor.stored is not None or (node is None and tensor.graph.owner is None):
            return []
        if str(element.address) in self.values.run.overridden:
            raise TrailEnds("its output was overridden")
        try:
            if node is None:
                found: Sequence[Lead] = subgraphs.out_of_subgraph(
                    self.values, tensor, iterations, index
                )
            else:
                found = self._apply_rule(
                    Step(node, iterations, node.outputs.index(id), self.values), index
                )
            for lead in found:
                self.values.of(lead)
        except NotFoundError:
            raise TrailEnds("the trail ends here: this run lacks the values before it") from None
        except BUGS as error:
            report_incomplete(f"what {node.op_type if node else 'a subgraph'} was given", error)
            raise TrailEnds("the trail ends here, because of a bug in onnxscope") from error
        if not found:
            raise TrailEnds("it makes this value itself")
        return found

    def contributors(self, elements: Iterable[Element]) -> set[Lead]:
        """What went into these elements, as far back as is cheap."""
        found: set[Lead] = set()
        for element in elements:
            queue: list[Lead] = [element]
            for lead in itertools.islice(queue, _MOST_CONTRIBUTORS):
                is_cheap = self._graph.producer(lead.address.id) not in PROBED_OPS
                if isinstance(lead, Element) and lead not in found and is_cheap:
                    try:
                        queue += self.leads(lead)
                    except TrailEnds:
                        continue
                found.add(lead)
        return found

    def _apply_rule(self, step: Step, index: tuple[int, ...]) -> Sequence[Lead]:
        node = step.node
        if node.bodies:
            return subgraphs.into_subgraph(step, index)
        rule = element_rules.get(node.op)
        if rule is None:
            if node.standard_op == "ConstantOfShape":
                return []
            raise TrailEnds(f"the trail ends here: there is no rule for {node.op_type}")
        leads = rule(step, index)
        if self._to_inputs:
            varying = [lead for lead in leads if not self._is_filler(lead)]
            if not varying and node.standard_op == "Where":
                varying = [step.data.broadcast_to(index)]
            return varying or leads
        return leads

    def _is_filler(self, lead: Lead) -> bool:
        """One value that the graph supplies: a scalar constant, perhaps spread over a shape."""
        if (
            isinstance(lead, Extent)
            or dependence_of(self._graph)[lead.address.id] == Dependence.VALUES
        ):
            return False
        array = self.values.array(lead.address)
        return bool((array == array.flat[0]).all())

    def _hops(self, trail: Sequence[Element]) -> tuple[Hop, ...]:
        maker = self._graph.producer
        return tuple(Hop(*e, self.values.of(e), maker(e.address.id)) for e in reversed(trail))

    def _loop_counter_in(self, trail: Sequence[Element]) -> tuple[int, Element] | None:
        """A value that a Loop grew from a scalar constant is as large as the trip count lets it be.

        Gives its position in the trail, and that trip count.
        """
        end = trail[-1]
        if (
            self._graph.tensor(end.address.id).stored is None
            or self.values.array(end.address).size > 1
        ):
            return None
        for position, element in enumerate(trail):
            tensor = self._graph.tensor(element.address.id)
            loop = tensor.graph.owner
            is_counter = tensor.kind == "input" and isinstance(self.values.of(element), int)
            if loop and is_counter and self.values.of(element) != self.values.of(end):
                for limit in subgraphs.trip_count(self.values, loop, element.address.iterations):
                    return None if limit in trail else (position, limit)
        return None

    def _source(self, element: Element) -> Source:
        tensor = self._graph.tensor(element.address.id)
        is_fed = tensor.stored is None or tensor.id in self.values.run.given
        id = None if tensor.id == tensor.name else tensor.id
        return Source(
            "input" if is_fed else "constant",
            tensor.name,
            element.index,
            value=self.values.of(element),
            id=id,
        )


def _checked(index: Any, shape: tuple[int, ...], address: Address) -> tuple[int, ...]:
    try:
        given = [operator.index(i) for i in (index if np.ndim(index) else [index])]
    except TypeError:
        raise OnnxscopeError(f"An index is made of whole numbers, not {index!r}.") from None
    if len(given) != len(shape) or not all(-n <= i < n for i, n in zip(given, shape, strict=True)):
        raise OnnxscopeError(
            f"{str(address)!r} has shape {shape_text(shape)}, and no element {shape_text(given)}."
        )
    return tuple(i % n for i, n in zip(given, shape, strict=True))
