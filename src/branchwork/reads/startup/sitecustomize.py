"""Python imports this as it starts. It begins the tracing, then loads the `sitecustomize` that it hides."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    try:
        __import__("_branchwork_tracer").start_from_environment()
    except Exception:  # such as in a Python that has no audit hooks
        pass
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _start()
