from .definitions import why_unknown as why_unknown
from .duplicate_names import duplicate_name_finding as duplicate_name_finding
from .faults import Topic as Topic
from .faults import model_checks as model_checks
from .input_usage import misnamed_inputs as misnamed_inputs
from .randomness import random_findings as random_findings
from .structure import structural_findings as structural_findings
from .structure import unsorted_finding as unsorted_finding
