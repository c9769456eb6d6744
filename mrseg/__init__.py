"""Grey matter, white matter and CSF maps from a raw brain MRI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mrseg.errors import InputError, MrsegError, NotABrainError, OptionError, OutputError
from mrseg.version import __version__

if TYPE_CHECKING:
    from mrseg.api import Result, segment
    from mrseg.options import Options
    from mrseg.visits import Changes, longitudinal
    from mrseg.warping import warp, warp_file

__all__ = [
    "Changes",
    "InputError",
    "MrsegError",
    "NotABrainError",
    "OptionError",
    "Options",
    "OutputError",
    "Result",
    "__version__",
    "longitudinal",
    "segment",
    "warp",
    "warp_file",
]

# Imported on first use, so that `import mrseg` does not load NumPy.
_HOMES = {
    "Changes": "visits",
    "Options": "options",
    "Result": "api",
    "longitudinal": "visits",
    "segment": "api",
    "warp": "warping",
    "warp_file": "warping",
}
_SUBPACKAGES = ("cuts", "mixture", "validation", "workflows")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"mrseg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mrseg' has no attribute {name!r}")
    return getattr(import_module(f"mrseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
