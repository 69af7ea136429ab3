"""Repaired models: an export's own faults, frozen dims, and mixed precision."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
