from .entry import heatmap as heatmap
from .entry import inspect as inspect
from .page import write_page as write_page
from .server import LiveServer as LiveServer
from .subject import Subject as Subject
