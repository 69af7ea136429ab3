"""What follows from a graph alone: facts about ops, traversal, and what depends on what."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
