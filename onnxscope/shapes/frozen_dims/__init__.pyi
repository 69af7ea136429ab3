from .frozen_constants import frozen_constants_of as frozen_constants_of
from .reshape_search import FreedReshapes as FreedReshapes
from .reshape_search import free_reshapes as free_reshapes
from .reshape_search import same_node as same_node
from .reshape_search import traced_sizes as traced_sizes
