"""Runs a model in another runtime, and finds the fewest nodes that show each of its faults."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
