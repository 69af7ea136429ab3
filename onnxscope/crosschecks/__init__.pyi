from .crosschecking import crosscheck as crosscheck
from .crosschecking import crosscheck_provider as crosscheck_provider
from .programs import RUNTIMES as RUNTIMES
from .result import Crosscheck as Crosscheck
