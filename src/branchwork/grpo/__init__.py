"""Train a language or vision-language model with GRPO: on prompts, in an environment, or on a puzzle."""

import lazy_loader

# The exports are listed in __init__.pyi, and load on first use so that light commands stay light.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
