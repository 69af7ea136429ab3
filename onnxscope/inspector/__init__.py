"""The inspector: one front end, shown as a widget or saved as an offline page."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
