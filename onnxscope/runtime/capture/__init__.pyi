from .runner import capture as capture
from .segmented_session import SegmentedSession as SegmentedSession
from .segments import node_runner as node_runner
