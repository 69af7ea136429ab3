from .checking import Checker as Checker
from .checking import check as check
from .result import Check as Check
