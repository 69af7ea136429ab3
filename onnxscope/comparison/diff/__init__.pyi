from .graph_diff import GraphDiff as GraphDiff
from .graph_diff import diff_graphs as diff_graphs
from .run_diff import Change as Change
