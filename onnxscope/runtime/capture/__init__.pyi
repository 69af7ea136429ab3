from .runner import capture as capture
from .segments import node_runner as node_runner
