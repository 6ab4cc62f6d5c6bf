"""Train a language or vision-language model with GRPO: on prompts, in an environment, or on a puzzle."""

import lazy_loader

from branchwork.extras import require_extra

# The exports are listed in __init__.pyi, and load on first use so that light commands stay light.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_LOG_READERS = ("Trajectory", "read_metrics", "read_trajectories")
"""These work without the extra, so that logs can be read on a machine that does not train."""


def __getattr__(name: str) -> object:
    if name in __all__ and name not in _LOG_READERS:
        require_extra("grpo")
    return _load(name)
