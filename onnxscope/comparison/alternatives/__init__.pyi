from .experiments import Experiment as Experiment
from .search import Budget as Budget
from .search import find_causes as find_causes
