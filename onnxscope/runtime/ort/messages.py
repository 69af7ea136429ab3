"""onnxruntime's error messages, without the C++ noise."""

import re

_NOISE = [
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: ?",
    r"Exception during (initialization|loading): ",
    r"(Failed to load model with error|This is an invalid model)[:.] ?",
    r"Node \(.*?\) Op \(\w+\) ",
    r"\[(Shape|Type)InferenceError\] ",
    # A place in the source, the function's signature, and the condition that it enforced.
    r"\S+\.(cc|cpp|h|cu):\d+ .*? was false\. ?",
    r"\S+\.(cc|cpp|h|cu):\d+ [^()]*::[^()]*(\([^()]*(\([^()]*\)[^()]*)*\)(::<lambda\([^()]*\)>)?)+"
    r"( const)?( \[with [^\]]*\])? ",
    r"\S+\.(cc|cpp|h|cu):\d+ (\w+ (?=[A-Z]))?",
]
_PATTERNS = [re.compile(noise) for noise in _NOISE]
_LONGEST = 4000


def clean(message: str) -> str:
    text = " ".join(message[:_LONGEST].split())
    for pattern in _PATTERNS:
        text = pattern.sub("", text)
    if not text.strip() and (condition := re.search(r"\) (?:const )?(\S.*? was false)", message)):
        return condition[1]
    return text.strip() or "it failed, and onnxruntime gives no reason"
