from .alignment import pair_ends as pair_ends
from .canonical_graph import Structure as Structure
