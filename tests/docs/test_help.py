"""What `help` shows of the public functions, and of the classes that they return."""

import doctest
import inspect
import re
import typing
from functools import cached_property
from pathlib import Path

import pytest

import onnxscope
from onnxscope.checks.blockers import Blocker
from onnxscope.checks.importers.profiles import Target
from onnxscope.checks.inventory import Inventory
from onnxscope.cli import main
from onnxscope.cli.entry import COMMANDS
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.diff.run_diff import Change
from onnxscope.comparison.quantized_ranges import QuantizedTensor
from onnxscope.comparison.result import ModuleError
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.costs.result import Cost
from onnxscope.diagnosis import CallsReport
from onnxscope.findings import Edit, Fix, Frame, Location, Source
from onnxscope.generation import Step
from onnxscope.graph import ValueType
from onnxscope.inspector.widget import Inspector
from onnxscope.provenance.result import Hop
from onnxscope.repairs.float16.conversion import Float16Conversion
from onnxscope.repairs.mixed_precision.result import MixedPrecision, Stage
from onnxscope.runtime import RunOptions
from onnxscope.runtime.breakpoints import Breakpoint
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.optimized_profile import OptimizedProfile
from onnxscope.runtime.profile import Profile
from onnxscope.shapes.limits import Limits
from onnxscope.shapes.preparation import PreparedModel
from onnxscope.shapes.symbols import DimSymbol
from onnxscope.shapes.unresolved_dims import Cause
from onnxscope.sweeps.accuracy import Accuracy
from onnxscope.sweeps.result import Group
from onnxscope.verification import TaskFigures

RETURNED = [CallsReport, Group, Inspector, MixedPrecision, PreparedModel, Profile]
PUBLIC = [*(getattr(onnxscope, name) for name in onnxscope.__all__), *RETURNED]
# These are read, field by field, out of a result. They need no example of their own.
PARTS = [
    *(Accuracy, Blame, Blocker, Breakpoint, Cause, Change, Cost, Difference, DimSymbol, Edit),
    *(Failure, Fix, Float16Conversion, Frame, Hop, Inventory, Limits, Location, ModuleError),
    *(OptimizedProfile, QuantizedTensor, Source, Stage, Step, Target, TaskFigures, ValueType),
]
BUILT_BY_USERS = [onnxscope.Address, onnxscope.Debugger, onnxscope.Inputs]
VERDICTS = (
    "Check Comparison Crosscheck Generation Info Repair Report Reproduction Shapes Snapshot Sweep"
)


def each(items):
    return pytest.mark.parametrize("item", items, ids=lambda item: item.__name__)


def members(item):
    """Its public methods and properties, without those of other libraries' base classes."""
    bases = inspect.getmro(item) if inspect.isclass(item) else ()
    kinds = (property, cached_property, classmethod, staticmethod, type(members))
    return {
        name: getattr(item, name)
        for base in bases
        if base.__module__.startswith("onnxscope")
        for name, value in vars(base).items()
        if not name.startswith("_") and isinstance(value, kinds)
    }


def methods(item):
    routines = filter(inspect.isroutine, members(item).values())
    found = (m for m in routines if not isinstance(m, cached_property))
    return [method for method in found if not inspect.getdoc(method).startswith("Internal: ")]


def undescribed(function, text):
    names = inspect.signature(function).parameters.keys() - {"self"}
    return [name for name in names if not re.search(rf"^    \**{name}: \S", text, re.MULTILINE)]


def run_examples(item, names):
    """An example that shows no output may give any."""
    for example in doctest.DocTestParser().get_examples(inspect.getdoc(item)):
        if example.options.get(doctest.SKIP):
            continue
        if example.want:
            assert repr(eval(example.source, names)) == example.want.strip(), example.source
        else:
            exec(example.source, names)


@each(PUBLIC + PARTS)
def test_every_class_method_and_property_has_a_docstring(item):
    assert item.__doc__ and not item.__doc__.startswith(f"{item.__name__}(")
    assert [name for name, member in members(item).items() if not inspect.getdoc(member)] == []


@each(PUBLIC)
def test_functions_and_methods_give_their_arguments_their_result_and_an_example(item):
    assert ">>> " in inspect.getdoc(item)
    for function in methods(item) if inspect.isclass(item) else [item]:
        text, result = inspect.getdoc(function), inspect.signature(function).return_annotation

        assert undescribed(function, text) == [], function
        assert "\nReturns:\n" in text or result in (None, "None"), function
        assert ">>> " in text, function


@each(BUILT_BY_USERS)
def test_a_class_that_users_build_gives_its_arguments(item):
    assert undescribed(item, f"{inspect.getdoc(item)}\n{inspect.getdoc(item.__init__)}") == []


@each(PUBLIC)
def test_the_examples_run_and_give_what_they_show(item, tmp_path, monkeypatch):
    """A method's example goes on from its class's."""
    monkeypatch.chdir(tmp_path)
    names = {"onnxscope": onnxscope}
    run_examples(item, names)
    for method in methods(item):
        if item is onnxscope.Debugger:  # Each move changes it.
            run_examples(item, names)
        run_examples(method, dict(names))


@each(PUBLIC)
def test_signatures_have_short_type_names_and_spell_out_the_run_options(item):
    functions = methods(item) if inspect.isclass(item) else [item]
    for function in [*functions, *([item] if item in BUILT_BY_USERS else [])]:
        for parameter in inspect.signature(function).parameters.values():
            assert parameter.kind is not parameter.VAR_KEYWORD, function
            assert len(str(parameter)) < 80 and "onnxscope." not in str(parameter), function


def test_the_run_options_are_shown_as_keywords_and_keep_their_types():
    parameters = inspect.signature(onnxscope.run).parameters.values()

    assert [p.name for p in parameters if p.kind is p.KEYWORD_ONLY] == [
        *typing.get_type_hints(RunOptions)
    ]
    assert typing.get_type_hints(onnxscope.run)["return"] is onnxscope.Run


@each([CallsReport, *(getattr(onnxscope, name) for name in VERDICTS.split())])
def test_every_result_has_ok_findings_and_to_dict(item):
    assert {"ok", "findings", "to_dict"} <= {*dir(item), *inspect.get_annotations(item)}


def test_ok_is_false_for_a_failed_run_its_snapshot_and_sizes_that_cannot_work(tmp_path):
    model = onnxscope.example("long_sequence.onnx")
    failed = onnxscope.run(model, onnxscope.example("long_sequence.inputs.npz"))
    passed = onnxscope.diagnose(onnxscope.example("cnn.onnx")).run

    for run, ok in ((failed, False), (passed, True)):
        snapshot = onnxscope.load_snapshot(onnxscope.save(run, tmp_path / f"{ok}.onnxscope"))
        assert (run.ok, snapshot.ok) == (ok, ok)
    assert onnxscope.infer_shapes(model).ok
    assert not onnxscope.infer_shapes(model, dims={"sequence": 100_000}).ok


def test_the_overview_puts_each_command_under_a_question(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    groups = re.findall(r"^\S.*\?\n((?:  .*\n)+)", capsys.readouterr().out, re.MULTILINE)

    assert [line.split()[0] for group in groups for line in group.splitlines()] == COMMANDS


def test_the_reference_lists_every_command_and_every_argument():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `(\w+)\((.*?)\)` \|", reference, re.MULTILINE))

    assert re.findall(r"^\| \[?`(\w+)(?:`\]| \[)", reference, re.MULTILINE) == COMMANDS
    for function in [*filter(inspect.isfunction, PUBLIC), onnxscope.Debugger, onnxscope.Inputs]:
        words = listed[function.__name__].replace("**options", ",".join(RunOptions.__annotations__))
        names = re.findall(r"\w+", re.sub(r"=[^,]*", "", words))
        assert names == list(inspect.signature(function).parameters), function
