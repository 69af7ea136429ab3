"""Run a model, and say what is wrong, where it came from, and what fix was tried.

Given a snapshot, it shows what the saving machine found, and runs nothing.
"""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.diagnosis import diagnose
from onnxscope.display import Block, Paragraph
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import has_error
from onnxscope.runtime import resolve, snapshot_at

if TYPE_CHECKING:
    from onnxscope.runtime import Run
    from onnxscope.snapshots import Snapshot

_NEED_A_RUN = ("profile", "provider", "optimization", "threads", "custom_ops")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "its inputs (default: generate some)")
    parser.add_argument(
        "--profile", action="store_true", help="also list the slowest kernels, and what was fused"
    )
    parser.add_argument(
        "--rerun", action="store_true", help="run a snapshot's model on its inputs, on this machine"
    )
    add_run_options(parser)
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    snapshot = snapshot_at(arguments.model)
    if snapshot is None:
        report = diagnose(arguments.model, given_inputs(arguments), **run_options(arguments))
    elif arguments.rerun or arguments.inputs:
        held = resolve(snapshot)
        graph, inputs = held.runnable(), held.inputs(given_inputs(arguments))
        report = diagnose(graph, inputs, **run_options(arguments))
    else:
        return _as_saved(snapshot, arguments)
    outcome = Outcome.of(report, found_error=not report.ok)
    if arguments.profile and not report.run.interrupted:
        after, profile = _profiles(report.run)
        outcome = Outcome.of(
            report, found_error=not report.ok, after=after, extra={"profile": profile}
        )
    return saved(replace(outcome, interrupted=report.run.interrupted), report, arguments)


def _profiles(run: "Run") -> tuple[list[Block], dict[str, Any]]:
    """The text ranks what production runs, if that can be timed. The JSON has both sessions."""
    plain = run.profile()
    try:
        optimized = run.profile(optimized=True)
    except OnnxscopeError as error:
        data = {"optimized": None, "why_not_optimized": str(error)}
        return [*plain.describe(), Paragraph(str(error))], plain.to_dict() | data
    blocks = [*optimized.describe(), plain.describe()[0]]
    return blocks, plain.to_dict() | {"optimized": optimized.to_dict()}


def _as_saved(snapshot: "Snapshot", arguments: argparse.Namespace) -> Outcome:
    from onnxscope.snapshots import describe_origin

    if name := next((name for name in _NEED_A_RUN if getattr(arguments, name)), None):
        flag = f"--{name.replace('_', '-')}"
        raise OnnxscopeError(f"A snapshot is shown as it was saved. For {flag}, add --rerun.")
    report, data = snapshot.calls_report or snapshot.report, snapshot.to_dict()
    if (
        report is None
        and not snapshot.left_out
        and snapshot.run is not None
        and not snapshot.findings
    ):
        report = diagnose(snapshot.run)  # A bare run: nobody has looked at its values yet.
    if report is None:
        # A script that reads only the findings must learn of a failure that nobody diagnosed.
        failures = () if snapshot.run is None else snapshot.run.failures[:1]
        listed = (*(failure.as_finding() for failure in failures), *snapshot.findings)
        extra = {"findings": [finding.to_dict() for finding in listed]}
        outcome = Outcome.of(snapshot, found_error=has_error(listed), extra=extra)
        return saved(outcome, snapshot, arguments)
    findings = snapshot.findings or report.findings
    others = [finding for finding in findings if finding not in report.findings]
    about = {key: data[key] for key in ("note", "environment", "contents", "left_out")}
    outcome = Outcome.of(
        report,
        found_error=has_error(findings),
        after=[
            *(b for finding in others[:3] for b in finding.describe()),
            *describe_origin(snapshot),
        ],
        extra={"findings": [finding.to_dict() for finding in findings], "snapshot": about},
    )
    return saved(outcome, snapshot, arguments)
