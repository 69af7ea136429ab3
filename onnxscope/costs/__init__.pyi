from .by_node import numbers_by_node as numbers_by_node
from .by_node import numbers_in_run as numbers_in_run
from .result import Info as Info
from .result import info as info
