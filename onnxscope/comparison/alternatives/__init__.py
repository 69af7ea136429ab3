"""Finds the cause of a difference by trying the other ways in which an op is commonly meant."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
