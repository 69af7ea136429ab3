"""Everything that makes a new graph or new inputs from old ones. The original never changes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
