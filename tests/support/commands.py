"""Runs the commands as a user's shell would."""

import json
import subprocess
import sys


def onnxscope_command(*words, **options):
    command = [sys.executable, "-m", "onnxscope", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def onnxscope_json(*words, **options):
    """The exit status and the report, which must be strict JSON."""

    def refuse(constant):
        raise AssertionError(f"bare {constant} in JSON")

    done = onnxscope_command(*words, "--json", **options)
    return done.returncode, json.loads(done.stdout, parse_constant=refuse)
