from .control_flow import scan_layout as scan_layout
from .runner import capture as capture
