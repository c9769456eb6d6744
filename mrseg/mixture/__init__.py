"""Mixture models on plain arrays: no files and no anatomy. `Mixture` is the front door."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrseg.mixture.model import Mixture
    from mrseg.mixture.spatial import Spatial

__all__ = ["Mixture", "Spatial"]
_MODULES = {"Mixture": "model", "Spatial": "spatial"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that segmenting a head does not pay for it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
