"""The signal that killed a process, in words."""

import signal

_MEANINGS = {
    "SIGFPE": "an arithmetic trap, such as the smallest integer divided by -1",
    "SIGKILL": "most likely because memory ran out",
    "SIGSEGV": "an invalid memory access",
    "SIGBUS": "an invalid memory access",
    "SIGABRT": "native code aborted",
    "SIGILL": "an instruction that this processor lacks",
}


def signal_text(number: int) -> str:
    name = next((s.name for s in signal.Signals if s == number), f"signal {number}")
    meaning = f": {_MEANINGS[name]}" if name in _MEANINGS else ""
    return f"the process was killed by {name}{meaning}"
