"""Tells two inputs that were swapped from one that holds a bad id.

That a swap runs proves little: token ids pass for a mask without complaint. So it also takes
evidence from the names, or from the values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.indices import Indexing
from onnxscope.findings import Edit, Fix, Source
from onnxscope.graph.analysis import Lookup, belongs_to, lookup_of, lookups_by, role_of
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Step
from onnxscope.verification import RUNS


def swapped_inputs(
    context: Context, step: Step, indexing: Indexing, source: Source
) -> tuple[str, Fix] | None:
    """The cause and the fix, if the input behind a bad index looks swapped with another."""
    name, lookup = source.name, lookup_of(step.node)
    partners = [other for other in context.feeds if other != name and _alike(context, name, other)]
    if lookup and (meant := _meant_by_name(lookup, name, partners)):
        text = "swap the two feeds, or re-export with input_names in forward() order"
        proof = f"{RUNS}, and each input reaches the table that is named after it"
        fix = context.trials.verify(Fix(text, edits=_swap(name, meant, "names")), proof=proof)
        cause = phrase(
            "{one} and {other} look swapped in this export", one=public(name), other=public(meant)
        )
        return cause, fix
    if indexing.outside.sum() < max(2, np.count_nonzero(indexing.indices.array) / 2):
        return None
    for other in partners:
        if _could_stand_in(context, context.feeds[name], other):
            doubt = phrase("only their values suggest it, so check where each one comes from")
            fix = Fix("swap the two feeds", edits=_swap(name, other, "values"), loses=doubt)
            if verified := context.trials.first_that_works([fix]):
                names = {"one": public(name), "other": public(other)}
                return phrase("the values of {one} and {other} look swapped", **names), verified
    return None


def misnamed_mask(context: Context, step: Step, name: str) -> tuple[str, Fix] | None:
    """A sound mask that indexes a table. To clip it would run, and mask every token or none."""
    lookup = next((one for one in lookups_by(context.graph, name) if one.node is step.node), None)
    is_mask = role_of(name) == "mask" and _is_binary(context.feeds[name])
    if not (lookup and is_mask) or belongs_to(lookup, name):
        return None
    cause = phrase(
        "{misnamed_input} holds a mask, as its name says, but the model looks it up in {table} like ids. "
        "The export probably gave that name to another argument, such as the token types",
        misnamed_input=public(name),
        table=public(lookup.table.name),
    )
    return cause, Fix("export again, with the example inputs and input_names in forward() order")


def _swap(name: str, other: str, evidence: str) -> tuple[Edit]:
    return (Edit("swap_inputs", name, {"other": other, "evidence": evidence}),)


def _alike(context: Context, name: str, other: str) -> bool:
    one, two = context.feeds[name], context.feeds[other]
    return isinstance(two, np.ndarray) and (one.dtype, one.ndim) == (two.dtype, two.ndim)


def _meant_by_name(lookup: Lookup, name: str, partners: list[str]) -> str | None:
    if belongs_to(lookup, name) is not False:
        return None
    graph = lookup.node.graph
    for other in partners:
        # Some models share one table between inputs, as GPT-2 does for words and token types.
        if belongs_to(lookup, other) and all(
            own.table is not lookup.table for own in lookups_by(graph, other)
        ):
            return other
    return None


def _could_stand_in(context: Context, values: NDArray[Any], other: str) -> bool:
    """An input that indexes no table and holds only 0 and 1 is a mask: only a mask can replace it."""
    return (
        bool(lookups_by(context.graph, other))
        or _is_binary(values)
        or not _is_binary(context.feeds[other])
    )


def _is_binary(values: NDArray[Any]) -> bool:
    return bool(((values == 0) | (values == 1)).all())
