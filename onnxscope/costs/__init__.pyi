from .result import Info as Info
from .result import info as info
