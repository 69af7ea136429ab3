"""Pairs the fed names that a model lacks with the inputs that were not fed."""

from difflib import SequenceMatcher

from onnxscope.errors import near_matches
from onnxscope.graph import Graph
from onnxscope.graph.analysis import role_of, words_of
from onnxscope.inputs import Value, check_feeds
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.transforms import Feeds

# Names that share fewer of their letters are unrelated. This is difflib's own limit.
_LEAST_LIKENESS = 0.6
_MOST_LETTERS = 200  # difflib is quadratic in a name's length.


def renames_for(graph: Graph, feeds: Feeds) -> dict[str, str]:
    problems = check_feeds(graph, feeds)
    missing = [problem.name for problem in problems if problem.kind == "missing"]
    unknown = [problem.name for problem in problems if problem.kind == "unknown"]
    renames = {}
    for name in unknown:
        if near := near_matches(name, missing, most=1):
            renames[name] = near[0]
            missing.remove(near[0])
    left = [name for name in unknown if name not in renames]
    # An only array is meant for the only input, whatever else is wrong with it.
    if len(left) == len(missing) == 1 and (
        len(feeds) == 1 or fits_input(graph, missing[0], feeds[left[0]])
    ):
        renames[left[0]] = missing[0]
    return renames


def fits_input(graph: Graph, name: str, value: Value) -> bool:
    return all(problem.name != name for problem in check_feeds(graph, {name: value}))


def renaming_doubt(graph: Graph, feeds: Feeds, renames: dict[str, str]) -> Phrase | None:
    """Why these pairs are a guess. If one is wrong, so is the one whose place it took."""
    for wrong, right in renames.items():
        names = {"fed": public(wrong), "input": public(right)}
        if len({role_of(wrong), role_of(right)} - {None}) > 1:
            return phrase("by their names, {fed} and {input} hold different things", **names)
        others = (tensor.name for tensor in graph.inputs if tensor.name != right)
        own = _likeness(wrong, right)
        for other in (other for other in others if _likeness(wrong, other) >= own):
            if fits_input(graph, other, feeds[wrong]) or not fits_input(graph, right, feeds[wrong]):
                return phrase(
                    "the name {fed} says no more for {input} than for {other}",
                    other=public(other),
                    **names,
                )
    return None


def _likeness(fed: str, name: str) -> float:
    """From 0 for unrelated names, to 3 for those that differ only in case and punctuation."""
    ours, theirs = words_of(fed), words_of(name)
    letters = "".join(ours)[:_MOST_LETTERS], "".join(theirs)[:_MOST_LETTERS]
    share = SequenceMatcher(None, *letters).ratio()
    is_part = set(ours) <= set(theirs) or set(theirs) <= set(ours)
    is_same_role = role_of(fed) is not None and role_of(fed) == role_of(name)
    return is_part + is_same_role + (share if share >= _LEAST_LIKENESS else 0)
