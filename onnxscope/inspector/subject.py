"""What an inspector shows: a graph, the results about it, and the features that apply."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from onnx import ModelProto

from onnxscope.checks.model import structural_findings
from onnxscope.display import Displayable, join_words
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.findings import Finding, errors_first
from onnxscope.graph import Graph
from onnxscope.graph.io import same_model
from onnxscope.inputs import Inputs, Names, holds_tensors, is_image, is_table
from onnxscope.inspector import arrays
from onnxscope.inspector.feature import Feature, installed_features
from onnxscope.inspector.meanings import Meanings, Naming
from onnxscope.inspector.packing import split_buffers
from onnxscope.runtime import Failure, Run, is_snapshot_path, parts_of
from onnxscope.runtime.calls import CalledModel
from onnxscope.verification import masked_tensors

Result = TypeVar("Result")
OWN_VALUES = "value"
DIFFERENCE = "difference"
COMPARED = ("dequantized", "reference")  # The sources of the two sides of a comparison.


class Subject:
    """`graph` is the one drawn, and `run` the one whose values are shown.

    A feature may replace `run`, and then calls `changed()`. With `hide_weights` or
    `hide_values`, neither those values nor their statistics leave Python.
    """

    def __init__(self, results: Iterable[object]) -> None:
        self._kinds, errors = installed_features()
        self.errors = list(errors)
        self.hide_weights = self.hide_values = False
        self.on_change: Callable[[], None] | None = None
        self.drawing = 0  # It counts up when the browser must start anew, with another graph.
        self._take(results, ())

    def show(self, results: Iterable[object], *, beside: Iterable[object] = ()) -> None:
        """Show other results in place of these. Those `beside` stay, without what they hold."""
        graph, features = self.graph, list(self.features)
        self._take([*results, *self.all(Naming)], beside)
        self.drawing += self.graph is not graph or list(self.features) != features
        self.changed()

    def _take(self, results: Iterable[object], beside: Iterable[object]) -> None:
        self.results: list[object] = []
        self._added: set[int] = set()
        self._opened: set[int] = set()  # Paths, lists and inputs, which only lead to results.
        self._explained: tuple[Run | None, list[Finding]] = None, []
        for result in results:
            self._add(result)
        for result in beside:
            self.results.append(result)
            self._opened.add(id(result))
        graphs = self.all(Graph)
        if not graphs:
            raise OnnxscopeError("There is no model to show. Pass one, or a result such as a Run.")
        self.graph = graphs[0].root
        self.other_graphs = [g for g in graphs if not same_model(g.root, self.graph)]
        runs = (run for run in self.all(Run) if run.graph not in self.other_graphs)
        self.run: Run | None = next(runs, None)
        self._breaks = cache(partial(structural_findings, self.graph))
        self._masked = cache(partial(masked_tensors, self.graph))
        held = (getattr(result, "names", None) for result in self.results)  # A snapshot's.
        saved = next((names for names in held if isinstance(names, Names)), Names())
        self.meanings = Meanings(self.graph, self.all(Naming), saved)
        self.features: dict[str, Feature] = {}
        for kind in self._kinds:
            self.guarded(kind.__module__.rpartition(".")[2], self._start, kind)
        if any(not same_model(g.root, self.other_graphs[0].root) for g in self.other_graphs):
            names = join_words(dict.fromkeys(repr(graph.root.name) for graph in graphs))
            raise OnnxscopeError(f"The inspector shows at most two models, and these are {names}.")
        if self.other_graphs and not any(f.compares_graphs for f in self.features.values()):
            names = f"{self.graph.name!r} and {self.other_graphs[0].name!r}"
            raise OnnxscopeError(f"These results are about different models: {names}.")

    def all(self, kind: type[Result]) -> list[Result]:
        """The results of a kind, those found inside other results included."""
        return [result for result in self.results if isinstance(result, kind)]

    @property
    def current_results(self) -> list[object]:
        """What shows the same again, with no file read and nothing diagnosed a second time."""
        return [self.graph, self.run, *(r for r in self.results if id(r) not in self._opened)]

    def first(self, kind: type[Result]) -> Result | None:
        return next(iter(self.all(kind)), None)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every finding, and each failure or break in the graph that none of them explains."""
        outdated = {id(f) for r in self._overruled() for f in getattr(r, "findings", ())}
        found = [finding for finding in self.all(Finding) if id(finding) not in outdated]
        for name, feature in self.features.items():
            found += self.guarded(name, feature.findings) or ()
        if not any(finding.severity == "error" for finding in found):
            found += self._failure_findings() or self._breaks()
        return errors_first({repr(finding.to_dict()): finding for finding in found}.values())

    @property
    def notes(self) -> list[str]:
        """How the run differs from a plain one, and what the results about that run remark."""
        notes = [*(self.run.caveats if self.run else ())]
        if self._overruled():
            notes.append("What was found without the overrides is not listed.")
        others = {id(result) for result in self._about_other_runs()}
        current = (result for result in self.results if id(result) not in others)
        notes += [str(note) for result in current for note in getattr(result, "notes", ())]
        return list(dict.fromkeys(notes))

    def changed(self) -> None:
        """Send the run, the findings and each feature's state to the browser again."""
        if self.on_change:
            self.on_change()

    def read(self, key: str, source: str = OWN_VALUES) -> Any:
        """The value at an address. NotFoundError says why there is none."""
        if source != OWN_VALUES:
            for feature in self.features.values():
                if not self.hide_values and (value := feature.read(source, key)) is not None:
                    return value
            raise NotFoundError(f"There is no {source} for {key!r}.")
        tensor = self.graph.tensor(self.graph.address(key).id)
        is_stored = tensor.origin.stored is not None
        if self.hide_weights if is_stored else self.hide_values:
            raise NotFoundError(f"{'Weights' if is_stored else 'Values'} were left out.")
        if self.run is not None:
            return self.run[key]
        if not is_stored:
            raise NotFoundError("The model has not been run. Give it inputs to see this value.")
        return tensor.value()

    def grid(self, key: str, source: str = OWN_VALUES, item: int = 0) -> arrays.Grid:
        """A value as an array to look at. Of a sequence, it is one item."""
        return self._with_fill(arrays.as_grid(self.read(key, source), item), key, source)

    def grids(self, key: str, source: str = OWN_VALUES) -> list[arrays.Grid]:
        """The `grid` of every item."""
        value = self.read(key, source)
        items = range(arrays.as_grid(value).length or 1)
        return [self._with_fill(arrays.as_grid(value, at), key, source) for at in items]

    def meaning(self, grid: arrays.Grid, key: str, source: str) -> dict[str, Any]:
        """What to add to a value's summary, to say which views fit it."""
        if source != OWN_VALUES:
            return {}
        found = self.guarded("meanings", self.meanings.of, key, grid, self.run)
        return {"meaning": found} if found else {}

    def answer(self, feature: str, method: str, arguments: Mapping[str, Any]) -> Any:
        handler = getattr(self.features.get(feature), method, None)
        if handler is None or not getattr(handler, "is_request", False):
            raise OnnxscopeError(f"The inspector has no request {feature}.{method}.")
        return handler(**arguments)

    def reply(self, message: Mapping[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
        """The `result` or the `error` for a browser's request, and the buffers that it refers to."""
        buffers: list[bytes] = []

        def keep(data: bytes) -> int:
            buffers.append(data)
            return len(buffers) - 1

        try:
            result = self.answer(message["feature"], message["method"], message["args"])
            reply = {"result": split_buffers(result, keep)}
        except KeyboardInterrupt:
            reply = {"error": "Interrupted."}
        except Exception as error:  # Raising would leave the browser waiting, with no word why.
            reply = {"error": error_text(error)}
        return reply, buffers

    def guarded(self, feature: str, call: Callable[..., Result], *arguments: Any) -> Result | None:
        """Call into a feature. If it fails, the inspector says so and shows the rest."""
        try:
            return call(*arguments)
        except Exception as error:
            message = f"The inspector's {feature} feature failed: {error_text(error)}"
            self.errors += [] if message in self.errors else [message]
            return None

    def _about_other_runs(self) -> list[Any]:
        """The results that were worked out before the user paused this run, or changed it."""
        if self.run is None or not (caveats := self.run.caveats):
            return []
        runs = ((result, getattr(result, "run", None)) for result in self.results)
        return [result for result, run in runs if isinstance(run, Run) and run.caveats != caveats]

    def _overruled(self) -> list[Any]:
        """Those whose findings may no longer hold. After a mere pause, they are still to come."""
        overridden = self.run.overridden if self.run else ()
        others = (r for r in self._about_other_runs() if getattr(r, "findings", ()))
        return [result for result in others if result.run.overridden != overridden]

    def _with_fill(self, grid: arrays.Grid, key: str, source: str) -> arrays.Grid:
        if source == DIFFERENCE:  # A huge difference is no fill, but the thing to see.
            return grid
        return arrays.with_fill(grid, lambda: self.graph.address(key).id in self._masked())

    def _failure_findings(self) -> list[Finding]:
        run = self.run
        if run is None or not run.failures:
            return []
        if self._explained[0] is not run:
            explained = self.guarded("diagnosis", _diagnosed_failures, run)
            self._explained = run, explained or list(map(_failure_finding, run.failures))
        return self._explained[1]

    def _start(self, kind: type[Feature]) -> None:
        feature = kind(self)
        if feature.applies():
            self.features[feature.name] = feature

    def _add(self, result: object) -> None:
        if result is None or id(result) in self._added:
            return
        self._added.add(id(result))
        self.results.append(result)
        is_encoded = isinstance(result, str | bytes | os.PathLike | list | tuple | ModelProto)
        if is_encoded or _is_inputs(result):
            self._opened.add(id(result))
        for part in self._parts(result):
            self._add(part)

    def _parts(self, result: object) -> Iterable[object]:
        for kind in self._kinds:
            if (parts := kind.unpack(result)) is not None:
                return parts
        if isinstance(result, Graph | Finding):
            return ()
        if isinstance(shown := getattr(result, "subject", None), Subject):  # A widget.
            return shown.current_results
        if isinstance(result, list | tuple):
            return result
        if self.all(Graph) and _is_inputs(result):
            from onnxscope.diagnosis import diagnose

            model = self.first(CalledModel) or self.all(Graph)[0]  # A session has its options.
            report = diagnose(model, result)  # type: ignore[call-overload]
            return [
                report,
                Naming(tokenizer=result.tokenizer) if isinstance(result, Inputs) else None,
            ]
        if (parts := parts_of(result)) is None:
            raise OnnxscopeError(
                f"Cannot show a value of type {type(result).__name__}. "
                "Pass a model, or a result such as a Run."
            )
        return parts


def is_analysis(result: object) -> bool:
    """Whether it is more than a model, a run or a finding.

    A feature asks this before it imports its result's class, which would delay the first paint.
    """
    return isinstance(result, Displayable) and not isinstance(result, Graph | Run | Finding)


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, OnnxscopeError) else f"{type(error).__name__}: {error}"


def _is_inputs(result: object) -> bool:
    if isinstance(result, str | os.PathLike):
        return not is_snapshot_path(result) and holds_tensors(result)
    if isinstance(result, Inputs) or is_image(result) or is_table(result):
        return True
    return isinstance(result, Mapping) and not isinstance(result, Displayable)


def _diagnosed_failures(run: Run) -> list[Finding]:
    """A bare Run opens on the answer too."""
    if not run.is_live or run.interrupted:
        return []
    from onnxscope.diagnosis import diagnose

    return [finding for finding in diagnose(run).findings if finding.severity == "error"]


def _failure_finding(failure: Failure) -> Finding:
    finding = failure.as_finding()
    return replace(finding, severity="warning") if failure.stage == "interrupted" else finding
