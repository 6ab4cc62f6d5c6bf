"""Learned black-box optimizers: COCO's problems, batched optimizers, a vector environment and a bench."""

import lazy_loader

# The exports are listed in __init__.pyi, and load on first use so that light commands stay light.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
