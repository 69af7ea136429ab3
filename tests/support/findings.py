"""Short forms for tests of findings."""

import onnxscope


def only_finding(model, inputs=None, **options):
    (finding,) = onnxscope.diagnose(model, inputs, **options).findings
    return finding


def blamed(finding):
    """The first source, as (kind, name, index or axis)."""
    source = finding.sources[0]
    return source.kind, source.name, source.index if source.axis is None else source.axis
