"""Says what is wrong with a run: one explainer for each kind of finding, and trials of fixes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
