"""`info` against onnx-tool, in multiply-adds and in time, and against the shapes of a real run.

python -m benchmarks.costs --peer-python PYTHON [--repeats N] [MODEL ...]

PYTHON has onnx-tool. Each contender loads the model, counts at the sizes of its saved inputs, and
writes its report, in a fresh process.
"""

import argparse
import json
import sys

import numpy as np

import onnxscope
from benchmarks.measuring import medians
from benchmarks.models import inputs_path, model_path
from tests.support.costs import observed_macs

PROGRAM = """
import contextlib, io, json, sys, time
{imports}
path, shapes = sys.argv[1], json.loads(sys.argv[2])
start = time.process_time()
with contextlib.redirect_stdout(io.StringIO()):
    {work}
end = time.process_time()
print(json.dumps({{"work": end - start, "process": end, "macs": {macs}}}))
"""
OURS = PROGRAM.format(
    imports="from onnxscope import info",
    work="print(result := info(path, dims=shapes))",
    macs="result.macs",
)
PEER = PROGRAM.format(
    imports="import numpy, onnx_tool",
    work="""graph = onnx_tool.Model(path).graph
    graph.graph_reorder_nodes()
    graph.shape_infer({name: numpy.zeros(shape, int) for name, shape in shapes.items()})
    graph.profile()
    graph.print_node_map()""",
    # Its own total also has an estimate for each elementwise op.
    macs="""sum(int(n.macs[0]) for n in graph.nodemap.values()
    if n.op_type in ("Conv", "Gemm", "MatMul"))""",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet18_int8", "minilm"])
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for name in options.models:
        model, feeds = model_path(name), dict(np.load(inputs_path(name.removesuffix("_int8"))))
        shapes = json.dumps({input: value.shape for input, value in feeds.items()})
        commands = {
            "onnxscope": [sys.executable, "-c", OURS, model, shapes],
            "onnx-tool": [options.peer_python, "-c", PEER, model, shapes],
        }
        rows = medians(commands, options.repeats)
        print(
            f"{name} at {shapes}: {observed_macs(onnxscope.run(model, feeds)):,} in a real run",
            flush=True,
        )
        for who, row in rows.items():
            times = (
                f"{key} {row[key]:.3f} s ({row[key] / rows['onnx-tool'][key]:.2f}x)"
                for key in ("work", "process")
            )
            print(f"  {who:10} {row['macs']:>15,}  {', '.join(times)}")


if __name__ == "__main__":
    main()
