"""What large models cost, on the whole process tree, beside plain onnxruntime. Needs Linux.

python -m benchmarks.memory [CASE ...] [--earlier FOLDER] [--optimum-python PYTHON]

FOLDER is a checkout of another version, to measure in the same run. The case `capped` writes 8 GB
to the temporary folder, so it runs only when it is named.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import synthetic
from benchmarks.healthy import built
from benchmarks.measuring import Figures, measure, measure_tree

ROOT = Path(__file__).parent.parent
_PLAIN = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
session.run(None, dict(numpy.load(sys.argv[2])))"""
_CAPTURE = """import sys, onnxscope
assert not onnxscope.run(sys.argv[1], sys.argv[2], memory=sys.argv[3]).failure"""
_TIMED = """import json, sys, time, onnxscope
job = getattr(onnxscope, sys.argv[1])
start = time.process_time()
job(*sys.argv[2:])
print(json.dumps({"cpu": time.process_time() - start}))"""
_COLUMNS = {"seconds": "{:8.2f} s", "cpu": "{:8.2f} s of CPU", "peak_mb": "{:8,.0f} MB"}

Command = Sequence[object]


@dataclass(frozen=True)
class Bench:
    """`versions` are the source folders to measure, by name. Models are written to `folder`."""

    folder: Path
    versions: Mapping[str, Path]
    repeats: int
    optimum_python: str

    def each_version(self, label: str, *words: object) -> dict[str, Command]:
        return {
            f"{label}{name}": ["env", "-C", source, f"PYTHONPATH={source}", sys.executable, *words]
            for name, source in self.versions.items()
        }

    def command(self, *words: object, label: str = "") -> dict[str, Command]:
        return self.each_version(label or str(words[0]), "-m", "onnxscope", *words)

    def show(
        self,
        title: str,
        commands: Mapping[str, Command],
        how: Callable[[Command], Figures] = measure_tree,
    ) -> None:
        """Print each command's median figures, and their ratios to the first one's."""
        rounds = [{name: how(c) for name, c in commands.items()} for _ in range(self.repeats)]
        print(f"\n{title}")
        rows = {
            name: {key: statistics.median(r[name][key] for r in rounds) for key in figures}
            for name, figures in rounds[0].items()
        }
        base = next(iter(rows.values()))
        for name, row in rows.items():
            cells = [
                f"{form.format(row[key])} ({row[key] / base[key]:5.2f}x)"
                for key, form in _COLUMNS.items()
                if key in row
            ]
            status = max((r[name].get("status", 0) for r in rounds), key=abs)
            print(f"{name:24}{''.join(cells)}{f'  exit {status}' if status else ''}", flush=True)


def cpu_time(command: Command) -> Figures:
    return {"cpu": measure(command)["cpu"]}


def plain(model: Path, inputs: Path) -> dict[str, Command]:
    return {"plain onnxruntime": [sys.executable, "-c", _PLAIN, model, inputs]}


def weights(bench: Bench) -> None:
    files = synthetic.heavy(bench.folder, 1e9)
    commands = plain(*files) | bench.command("debug", *files)
    commands |= bench.each_version("run in 128MB", "-c", _CAPTURE, *files, "128MB")
    bench.show("1,007 MB of weights", commands)


def other_commands(bench: Bench) -> None:
    files, folder = synthetic.heavy(bench.folder, 1e9), bench.folder
    commands = plain(*files) | bench.command("view", *files, "--output", folder / "page.html")
    commands |= bench.command("fix", *files, "--output", folder / "fixed.onnx")
    commands |= bench.command("debug", *files, "--save", folder / "s.onnxscope", label="--save")
    bench.show("1,007 MB of weights, in other commands", commands)


def capped(bench: Bench) -> None:
    model, inputs = synthetic.heavy(bench.folder, 8e9)
    commands = bench.command("debug", model, inputs) | plain(model, inputs)
    commands |= bench.command("compare", model, model, inputs)
    title = "8 GB of weights, where a process may allocate 2 GB"
    bench.show(title, commands, lambda command: measure_tree(command, cap=2_000_000_000))


def whisper(bench: Bench) -> None:
    model, steps = built("whisper.encoder", bench.optimum_python)
    commands = plain(model, next(iter(steps.values()))) | bench.command("debug", model)
    bench.show("Whisper-tiny's encoder, debugged without inputs", commands)


def extract(bench: Bench) -> None:
    def in_a_new_folder(command: Command) -> Figures:
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            return measure_tree([*command, "--output", Path(folder, "repro")])

    for computed, what in ((False, "an input"), (True, "a tensor made from an input, both")):
        files = synthetic.failing_on_large_tensor(bench.folder, 1e8, computed=computed)
        bench.show(
            f"A failure on {what} of 100 MB", bench.command("extract", *files), in_a_new_folder
        )
    commands = bench.command("extract", *files, "--node", "Relu_0")
    bench.show("A chosen node, with an input and an output of 100 MB", commands, in_a_new_folder)


def trees(bench: Bench) -> None:
    commands: dict[str, Command] = {}
    for count in (920, 1100, 4400):
        model = synthetic.forest(bench.folder, count)
        label = f"{model.stat().st_size / 1e6:.1f} MB"
        commands |= bench.each_version(label, "-c", _TIMED, "load", model)
    bench.show("Loading a tree ensemble, without the imports", commands, cpu_time)


def inputs(bench: Bench) -> None:
    commands: dict[str, Command] = {}
    for count in (60, 240, 960):
        model, _ = synthetic.many_inputs(bench.folder, count)
        commands |= bench.each_version(f"{count} inputs", "-c", _TIMED, "fix", model)
    bench.show("`fix` on a healthy model, without the imports", commands, cpu_time)


def loop(bench: Bench) -> None:
    files = synthetic.long_loop(bench.folder, 10_000)
    bench.show("A Loop of 10,000 iterations", plain(*files) | bench.command("debug", *files))


def tiny(bench: Bench) -> None:
    files = synthetic.many_inputs(bench.folder, 2)
    bench.show("A model of three nodes", plain(*files) | bench.command("debug", *files))


def main() -> None:
    usual = (weights, other_commands, whisper, extract, trees, inputs, loop, tiny)
    cases = {case.__name__: case for case in (*usual, capped)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}")
    parser.add_argument("--earlier", type=Path, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--optimum-python", default=sys.executable)
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(cases)}")
    versions = {"": ROOT} | ({", earlier": options.earlier.resolve()} if options.earlier else {})
    for case in [cases[name] for name in options.cases] or usual:
        with tempfile.TemporaryDirectory() as folder:
            case(Bench(Path(folder), versions, options.repeats, options.optimum_python))


if __name__ == "__main__":
    main()
