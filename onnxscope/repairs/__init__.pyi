from .export_edits import is_repairable as is_repairable
from .fixing import fix as fix
from .result import Repair as Repair
