"""The one finding for all the names that a model defines twice."""

from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Graph
from onnxscope.transforms import find_duplicates, with_unique_names

_MOST_NAMED = 3


def duplicate_name_finding(graph: Graph, *, is_refused: bool = False) -> Finding | None:
    """However many names are repeated, the fault is one: most often a merge without a prefix.

    onnxruntime lets some subgraphs reuse an outer name, so that counts only if it `is_refused`.
    """
    found = find_duplicates(graph)
    tensors = list(dict.fromkeys((*found.tensors, *(found.shadowed if is_refused else ()))))
    groups = {
        "tensor": tensors,
        "node": found.nodes,
        "initializer": [*found.initializers, *found.copies],
        "input": found.inputs,
    }
    if not (groups := {what: names for what, names in groups.items() if names}):
        return None
    (what, names), total = next(iter(groups.items())), sum(map(len, groups.values()))
    tally = join_words(count(len(own), f"{word} name") for word, own in groups.items())
    made, named = set(tensors), set(found.nodes)
    nodes = [
        node
        for node in graph.walk()
        if node.name in named or any(id and graph.tensor(id).name in made for id in node.outputs)
    ]
    sources = [node.as_source() for node in nodes[:1]]
    sources += [Source("constant", name) for name in groups.get("initializer", ())]
    sources += [Source("input", name) for name in found.inputs]
    cause = "names must be unique. Two graphs that are merged without a prefix share theirs"
    if found.initializers:
        cause += f". The copies of {found.initializers[0]} differ, and a runtime keeps only one"
    fix = Fix(
        "rename the later definitions; or prefix one graph with onnx.compose.add_prefix before merging",
        edits=(Edit("rename_duplicates", ""),),
    )
    if doubtful := with_unique_names(graph)[1]:
        fix = Fix(
            "rename or remove the definition that is not meant, or prefix one graph before merging: "
            f"the file does not say which {doubtful[0]} each reader means"
        )
    return Finding(
        kind="invalid_model",
        severity="warning" if total == len(found.copies) else "error",
        **(nodes[0].place() if nodes else {}),
        message=f"the {what} name {names[0]} is defined more than once"
        if total == 1
        else f"{tally} are defined more than once",
        cause=cause,
        details=tuple(
            (f"{word}s", join_words(own, most=_MOST_NAMED))
            for word, own in groups.items()
            if total > 1
        ),
        sources=tuple(sources),
        fix=fix,
        related=tuple(node.id for node in nodes[1:]),
    )
