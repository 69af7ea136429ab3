"""Refuses, before any work, a command whose output is a file that its command line also reads."""

import argparse
from pathlib import Path

from onnxscope.graph.io import refuse_to_overwrite, user_path

_READ = (
    *("model", "reference", "first_step", "inputs", "samples"),
    *("map", "target", "custom_ops"),
)
_WRITTEN = ("output", "save", "plot")


def protect_given_files(arguments: argparse.Namespace) -> None:
    """Files that only the job discovers, such as external data, are guarded when it writes."""
    refuse_to_overwrite(_paths(arguments, _WRITTEN), _paths(arguments, _READ))


def _paths(arguments: argparse.Namespace, names: tuple[str, ...]) -> list[Path]:
    values = filter(None, map(vars(arguments).get, names))
    words = [word for value in values for word in (value if isinstance(value, list) else [value])]
    return list(map(user_path, words))
