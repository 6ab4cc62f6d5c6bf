"""Agents choose the next experiment. Each also works alone in a notebook, through tell, ask and report."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
