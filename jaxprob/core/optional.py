"""Libraries that jaxprob works with, but does not need."""

import importlib
from types import ModuleType


def require(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}. Install it with: pip install 'jaxprob[{extra}]'"
        ) from error
