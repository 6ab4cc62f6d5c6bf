"""Learned black-box optimizers: COCO's problems, batched optimizers, a vector environment and a bench."""

import lazy_loader

from branchwork.extras import require_extra

# The exports are listed in __init__.pyi, and load on first use so that light commands stay light.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        require_extra("metabbo")
    return _load(name)
