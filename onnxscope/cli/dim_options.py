"""The `--set` flag of the commands that bind dims."""

import argparse
import re

from onnxscope.errors import OnnxscopeError

_SIZE = re.compile(r"-?[0-9]{1,30}")


def add_dim_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        metavar="DIM=N",
        help="bind a dim (sequence=128), an input's axis (x:0=1) or a whole input (x=1,3,224,224); "
        "repeat for several",
    )


def dim_options(arguments: argparse.Namespace) -> dict[str, int | tuple[int, ...]]:
    """The `dims` for `infer_shapes`."""
    dims: dict[str, int | tuple[int, ...]] = {}
    for setting in arguments.set or ():
        name, _, text = (part.strip() for part in setting.rpartition("="))
        is_bracketed = text[:1] + text[-1:] in ("[]", "()")
        inside = text[1:-1].strip() if is_bracketed else text
        words = (
            [word.strip() for word in re.split("[,x]", inside.removesuffix(","))] if inside else []
        )
        if not (name and text and all(map(_SIZE.fullmatch, words))):
            raise OnnxscopeError(
                f"Cannot read --set {setting!r}. Write DIM=N, such as batch=1, or INPUT=SHAPE, "
                "such as image=1,3,224,224; and repeat --set for each."
            )
        sizes = tuple(map(int, words))
        value = sizes[0] if len(sizes) == 1 and not is_bracketed and "," not in text else sizes
        if dims.setdefault(name, value) != value:
            raise OnnxscopeError(f"{name!r} is set twice: to {dims[name]} and to {value}.")
    return dims
