from .definitions import why_unknown as why_unknown
from .input_usage import misnamed_inputs as misnamed_inputs
from .randomness import random_findings as random_findings
from .structure import duplicate_node_names as duplicate_node_names
from .structure import structural_findings as structural_findings
