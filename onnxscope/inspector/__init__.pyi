from .capped_page import write_page_within as write_page_within
from .entry import heatmap as heatmap
from .entry import inspect as inspect
from .page import DEFAULT_BUDGET as DEFAULT_BUDGET
from .subject import Subject as Subject
