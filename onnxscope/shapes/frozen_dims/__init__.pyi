from .formulas import formula_of as formula_of
from .freeing import FreedSizes as FreedSizes
from .freeing import free_sizes as free_sizes
from .frozen_constants import frozen_constants_of as frozen_constants_of
from .reshape_search import same_node as same_node
from .reshape_search import traced_sizes as traced_sizes
from .row_indices import edits_of as edits_of
from .row_indices import first_row_lookups as first_row_lookups
