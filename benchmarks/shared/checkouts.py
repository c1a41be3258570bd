"""Another checkout of the library, to be measured beside this one in the same process."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def package_of(checkout: Path, name: str) -> ModuleType:
    """Its `captum_api.name`."""
    if "other" not in sys.modules:
        spec = importlib.util.spec_from_file_location("other", checkout / "captum_api/__init__.py")
        sys.modules["other"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["other"])
    return importlib.import_module(f"other.{name}")
