"""Pairs the tensors of two graphs: by name, by structure, and by the user's map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxscope.comparison.matching.backward_search import narrow_down
from onnxscope.comparison.matching.canonical_graph import Signatures, Structure
from onnxscope.comparison.matching.closeness import Probe
from onnxscope.comparison.matching.folded_clamps import pair_across_folded_clamps
from onnxscope.comparison.matching.fused_groups import FusedGroupMatcher, Hint
from onnxscope.comparison.matching.pairs import Alignment, Match
from onnxscope.comparison.quantization import real_slot
from onnxscope.errors import NotFoundError
from onnxscope.graph import Address, Tensor
from onnxscope.graph.analysis import DEQUANTIZE_OPS, QUANTIZE_OPS
from onnxscope.runtime import Run

_RECODING_OPS = QUANTIZE_OPS | DEQUANTIZE_OPS
_SIGNATURES = Structure.literal_signatures, Structure.float_signatures, Structure.wiring_signatures


def align(ours: Structure, reference: Run, by_user: Mapping[str, str]) -> Alignment:
    """Names are believed where the graphs bear them out: exporters number tensors as they go."""
    theirs = Structure(reference)
    inputs = pair_ends(ours.graph.inputs, theirs.graph.inputs)
    outputs = pair_ends(ours.graph.outputs, theirs.graph.outputs)
    matches = inputs | outputs | dict(_mapped(ours, theirs, by_user))
    named = _named(ours, theirs)
    hints: dict[str, list[Hint]] = {id: [Hint(name, "name")] for id, name in named.items()}
    for signatures in _SIGNATURES:
        our_sides = signatures(ours, list(inputs), list(outputs))
        their_sides = signatures(theirs, _names(inputs), _names(outputs))
        _pair_alike(
            ours,
            theirs,
            our_sides,
            their_sides,
            named,
            matches,
            hints,
            signatures is not _SIGNATURES[-1],
        )
        if all(id in matches for node in ours.nodes for id in node.outputs if id):
            break
    _pair_body_inputs(ours, theirs, matches)
    probe = Probe(ours, theirs, matches)
    FusedGroupMatcher(ours, theirs, matches, hints, probe).complete()
    narrow_down(ours, theirs, matches, probe)
    pair_across_folded_clamps(ours, theirs, matches)
    _pair_body_inputs(ours, theirs, matches)
    return by_matches(ours, theirs, matches)


def by_matches(ours: Structure, theirs: Structure, matches: Mapping[str, Match]) -> Alignment:
    pairs, reference = {}, theirs.run
    constant_outputs = [Address(t.id) for t in ours.graph.outputs if t.stored is not None]
    for address in (*ours.run.slots, *constant_outputs):
        if (matched := matches.get(address.id)) is None:
            continue
        other = theirs.graph.tensor(matched.name).at(address.iterations)
        if address in ours.run and other in reference:
            at_iteration = replace(matched, name=str(other)) if other.iterations else matched
            pairs[address] = at_iteration, real_slot(reference, other)
    used = {matched.name for matched in matches.values()}
    unused = [id for node in theirs.nodes for id in node.outputs if id and id not in used]
    missing = [tensor.id for tensor in theirs.graph.outputs if tensor.id not in used]
    return Alignment(pairs, tuple(unused), tuple(missing), matches, theirs)


def pair_ends(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> dict[str, Match]:
    """Inputs or outputs: by name, and the rest by position if as many are left on each side."""
    by_name = {tensor.name: tensor.id for tensor in theirs}
    matches = {t.id: Match(by_name.pop(t.name), "name") for t in ours if t.name in by_name}
    left = [tensor.id for tensor in ours if tensor.id not in matches]
    if len(left) == len(by_name):
        matches |= {
            id: Match(other, "position") for id, other in zip(left, by_name.values(), strict=True)
        }
    return matches


def _names(matches: Mapping[str, Match]) -> list[str]:
    return [matched.name for matched in matches.values()]


def _mapped(
    ours: Structure, theirs: Structure, by_user: Mapping[str, str]
) -> Iterator[tuple[str, Match]]:
    for id, other in by_user.items():
        try:
            name = theirs.graph.tensor(other).id
        except NotFoundError as error:
            raise NotFoundError(str(error).replace("The model", "The reference")) from None
        yield ours.graph.tensor(id).id, Match(name, "map")


def _named(ours: Structure, theirs: Structure) -> dict[str, str]:
    """The tensors that both graphs compute under one name, unless that is mostly coincidence."""
    made = theirs.graph.producers
    shared = [
        id for node in ours.nodes for id in node.outputs if id in made and not made[id].is_constant
    ]
    alike = sum(
        ours.op(id) == theirs.op(id) and ours.variables(id)[:1] == theirs.variables(id)[:1]
        for id in shared
    )
    believable = alike >= 0.25 * len(shared) or len(shared) <= 4
    return {id: id for id in shared} if believable else {}


def _pair_alike(
    ours: Structure,
    theirs: Structure,
    our_sides: tuple[Signatures, Signatures],
    their_sides: tuple[Signatures, Signatures],
    named: Mapping[str, str],
    matches: dict[str, Match],
    hints: dict[str, list[Hint]],
    with_ops: bool,
) -> None:
    """Pair the tensors on which two kinds of evidence agree. One kind alone is a hint."""
    (above, below), (their_above, their_below) = our_sides, their_sides
    by_below: dict[int, list[str]] = {}
    for id, signature in their_below.items():
        by_below.setdefault(signature, []).append(id)
    for id in above:
        if id in matches:
            continue
        same_below = by_below.get(below[id], []) if id in below else []
        # A quantizer and its two parameters are wired like a Conv with its weight and bias.
        same_below = [o for o in same_below if _recodes(ours, id) == _recodes(theirs, o)]
        name = named.get(id)
        unread = id not in below and name not in their_below
        if name and name in their_above and ours.op(id) == theirs.op(name):
            if name in same_below or (unread and above[id] == their_above[name]):
                matches[id] = Match(name, "name")
                continue
        elif name is None and len(same_below) == 1 and above[id] == their_above[same_below[0]]:
            matches[id] = Match(same_below[0], "structure")
            continue
        if len(same_below) == 1 and (with_ops or above[id] == their_above[same_below[0]]):
            how = "name" if name == same_below[0] else "structure"
            hints.setdefault(id, []).append(Hint(same_below[0], how, same_below=True))  # type: ignore[arg-type]


def _recodes(side: Structure, id: str) -> bool:
    return side.core(id) in _RECODING_OPS


def _pair_body_inputs(ours: Structure, theirs: Structure, matches: dict[str, Match]) -> None:
    for node in ours.nodes:
        if not node.bodies:
            continue
        others = (theirs.graph.producer(matches[id].name) for id in node.outputs if id in matches)
        other = next((o for o in others if o and o.op_type == node.op_type), None)
        for name, body in node.bodies.items() if other else ():
            theirs_inputs = other.bodies[name].inputs if other and name in other.bodies else ()
            if len(theirs_inputs) == len(body.inputs):
                for tensor, matched in zip(body.inputs, theirs_inputs, strict=True):
                    matches.setdefault(tensor.id, Match(matched.id, "position"))
