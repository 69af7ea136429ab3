"""What a tokenizer takes for a word."""

from collections.abc import Iterator

from onnxscope.comparison.alternatives.table import Option, Site, option, row
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import phrase, public

# In re2, which onnxruntime uses, \w is ASCII only. In Python it is a letter of any script.
_ASCII_LETTERS, _ANY_LETTER = ("[a-zA-Z0-9_]", r"\w"), r"[\pL\pN_]"


@row(op_set(microsoft="Tokenizer"))
def word_pattern(site: Site) -> Iterator[Option]:
    own = widened = site.attributes.get("tokenexp", "")
    for letters in _ASCII_LETTERS:
        widened = widened.replace(letters, _ANY_LETTER)
    splits = phrase("splits words at each letter outside ASCII")
    keeps = phrase("keeps words of one letter")
    faults = {widened: splits} if widened != own else {}
    if widened == f"{_ANY_LETTER}+":  # scikit-learn's default pattern needs two letters.
        is_ascii = all(str(text).isascii() for text in site.value(site.node.inputs[0]).flat)
        both = phrase("{splits} and {keeps}", splits=splits, keeps=keeps)
        faults[f"{_ANY_LETTER}{{2,}}"] = keeps if is_ascii or widened == own else both
    for pattern, fault in faults.items():
        cause = phrase(
            "its pattern {own} {fault}, and the reference does not", own=public(own), fault=fault
        )
        advice = phrase(
            "set tokenexp, which is also an option of skl2onnx, to {pattern}",
            pattern=public(pattern),
        )
        yield option(pattern, cause, advice, attributes={"tokenexp": pattern}, reshapes=True)
