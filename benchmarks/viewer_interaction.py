"""Time to expand a module, and to jump to a search hit, in llama80's offline page.

    python -m benchmarks.viewer_interaction

Each time runs from the event to the frame after it. The first of a kind is cold: later layers
reuse its layout. The processor time of the page's thread is also given, since other work on the
machine does not add to it.
"""

import tempfile
from pathlib import Path
from statistics import median

import onnxscope
from benchmarks.models import model_path
from benchmarks.viewer import fresh_page
from tests.inspector.browsers import Screen

TIMED = """async (argument) => {{
    const {{ app }} = document.querySelector(".onnxscope");
    const start = performance.now();
    {action};
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}}"""
EXPAND = "app.graph.toggle(app.model.item(argument))"
JUMP = """const input = app.element.querySelector('.search input');
    input.value = argument;
    input.dispatchEvent(new Event('input'));
    input.dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter' }))"""
LAYERS = range(5, 80, 10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, fresh_page() as page:
        page.goto(onnxscope.save(model_path("llama80"), Path(folder) / "llama80.html").as_uri())
        page.locator("[data-ready] .dim-row").first.wait_for()  # Shapes have been inferred.
        screen = Screen(page)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy_ms() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * next(float(m["value"]) for m in metrics if m["name"] == "TaskDuration")

        cases = {
            "expand the 80 layers": (EXPAND, ["model/layers.*/"] * len(LAYERS)),
            "expand a self_attn": (EXPAND, [f"model/layers.{n}/self_attn/" for n in LAYERS]),
            "jump to a search hit": (JUMP, [f"layers.{n + 1}/self_attn/Softmax" for n in LAYERS]),
        }
        for shape_ops in ("hidden", "shown"):
            screen.app("app.graph.showShapeArithmetic(argument)", shape_ops == "shown")
            for name, (action, targets) in cases.items():
                times, busy = [], []
                for target in targets:
                    screen.app("app.graph.openOverview()")
                    page.wait_for_timeout(200)
                    start = busy_ms()
                    times.append(page.evaluate(TIMED.format(action=action), target))
                    busy.append(busy_ms() - start)
                figures = f"cold {times[0]:4.0f} ms, warm {median(times[1:]):4.0f} ms"
                figures += f" ({median(busy[1:]):.0f} ms of processor time)"
                print(f"{name:22} shape ops {shape_ops:7} {figures}", flush=True)


if __name__ == "__main__":
    main()
