from .frozen_constants import still_baked as still_baked
from .reshape_search import Unbaking as Unbaking
from .reshape_search import same_node as same_node
from .reshape_search import traced_sizes as traced_sizes
from .reshape_search import unbake as unbake
