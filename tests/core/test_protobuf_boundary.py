import re
from pathlib import Path

import onnxscope

PACKAGE = Path(onnxscope.__file__).parent
# The protobuf of a Graph or a Node, a field of the index, or a field of a stored tensor.
INTERNALS = re.compile(r"\w\.proto\b|\.index\.[a-z]|\.stored\.[a-z]")


def test_only_graph_and_transforms_walk_the_protobuf():
    found = [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in ("graph", "transforms")
        for line in path.read_text().splitlines()
        if INTERNALS.search(line)
    ]

    assert found == []
