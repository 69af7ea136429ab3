from .entry import heatmap as heatmap
from .entry import inspect as inspect
from .entry import plot as plot
from .magic import add_magic as add_magic
from .meanings import Naming as Naming
from .page import write_page as write_page
from .server import LiveServer as LiveServer
from .subject import Subject as Subject
