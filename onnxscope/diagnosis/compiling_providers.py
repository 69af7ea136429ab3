"""A provider that compiles its graph would compile each segment anew, so it is run as a black box."""

from dataclasses import replace

from onnxscope.crosschecks import crosscheck_provider
from onnxscope.diagnosis.report import Report
from onnxscope.findings import errors_first
from onnxscope.runtime import Options, RunOptions


def with_provider_checked(on_the_cpu: Report, options: RunOptions) -> Report | None:
    """The diagnosis on the CPU, and the provider's own faults. None if only the provider can tell."""
    name = Options.of(**options).provider_names[0].removesuffix("ExecutionProvider")
    said = f"{name} compiles the graph, so the values are from the CPU"
    failure = on_the_cpu.run.failure
    if failure and failure.stage != "load":  # The provider may have an op that the CPU lacks.
        note = f"{said}. The model fails there, so {name} was not tried."
        return replace(on_the_cpu, notes=(*on_the_cpu.notes, note))
    if (checked := crosscheck_provider(on_the_cpu.run, options)) is None:
        return None
    note = f"{said}, and {name} was crosschecked against them."
    return replace(
        on_the_cpu,
        findings=errors_first([*on_the_cpu.findings, *checked.findings]),
        notes=(*on_the_cpu.notes, note, *checked.notes),
    )
