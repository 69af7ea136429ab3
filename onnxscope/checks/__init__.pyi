from .blockers import op_name as op_name
from .checking import Checker as Checker
from .checking import check as check
from .result import Check as Check
