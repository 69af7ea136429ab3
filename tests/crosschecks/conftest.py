import json
import signal

import pytest

import onnxscope
from onnxscope.crosschecks import programs
from tests.crosschecks import stand_in


@pytest.fixture
def planted(monkeypatch):
    """`crosscheck` against the stand-in, which runs in this process to save its start-up time."""
    calls = []

    def execute(words, seconds):
        calls.append(words)
        try:
            stand_in.run(*words[1:])
        except stand_in.Refusal as refusal:
            return 1, str(refusal)
        except stand_in.Crash:
            return -signal.SIGSEGV, ""
        except stand_in.Hang:
            return None, ""
        return 0, ""

    def crosscheck(model, inputs, *faults, **options):
        calls.clear()
        command = ["stand-in", json.dumps(faults), "{model}", "{inputs}", "{outputs}"]
        result = onnxscope.crosscheck(model, inputs, command=command, **options)
        assert result.runs == len(calls)
        return result

    monkeypatch.setattr(programs, "_execute", execute)
    return crosscheck
