"""Measures commands in fresh processes, which take turns so that noise hits all alike."""

import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

Figures = dict[str, float]


def run_measured(command: Sequence[object]) -> tuple[str, int, float]:
    """A command's output, its exit status and its peak memory in MB. Needs Linux or macOS."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    unit = 1 if sys.platform == "darwin" else 1024
    return output, process.returncode, usage.ru_maxrss * unit / 1e6


def measure(command: Sequence[object]) -> Figures:
    """The JSON object that a command prints last, and its peak memory in MB."""
    output, status, peak_mb = run_measured(command)
    if status:
        sys.exit(f"exit status {status}: {command}")
    return {**json.loads(output.splitlines()[-1]), "peak_mb": peak_mb}


def medians(commands: Mapping[str, Sequence[object]], repeats: int) -> dict[str, Figures]:
    """Each command's median figures.

    A counted run follows one of itself. That warms the file cache; and in a virtual machine,
    memory that was just freed is far faster to touch, which would favor whoever follows a large run.
    """
    rounds = [
        {name: [measure(c), measure(c)][1] for name, c in commands.items()} for _ in range(repeats)
    ]
    return {
        name: {key: statistics.median(taken[name][key] for taken in rounds) for key in figures}
        for name, figures in rounds[0].items()
    }


def measure_tree(command: Sequence[object], *, cap: int | None = None) -> Figures:
    """A command's seconds and exit status, and the CPU time and peak MB of all its processes.

    Resident sizes are added up every 5 ms, so shared libraries count once for each process. With
    a `cap`, no process can allocate more than that many bytes. Needs Linux.
    """

    def limit() -> None:
        if cap:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, cpu_before, peak, tree = time.perf_counter(), cpu_seconds(), 0, []
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, preexec_fn=limit) as root:
        for sample in itertools.count():
            if root.poll() is not None:
                break
            with suppress(psutil.Error):
                if sample % 10 == 0:  # This reads every process of the machine.
                    tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in tree))
            time.sleep(0.005)
    return {
        "seconds": time.perf_counter() - start,
        "cpu": cpu_seconds() - cpu_before,
        "status": root.returncode,
        "peak_mb": peak / 1e6,
    }
