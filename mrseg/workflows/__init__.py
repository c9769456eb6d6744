"""mrseg's stages as Nipype interfaces and a workflow. This package alone imports Nipype."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

os.environ.setdefault("NIPYPE_NO_ET", "1")  # or Nipype checks its version online

# Imported on first use: Nipype takes a second, and planning a study does not need it.
_HOMES = {
    "FAST": "fast",
    "Longitudinal": "longitudinal",
    "Register": "interfaces",
    "Segment": "interfaces",
    "Warp": "warp",
    "Write": "interfaces",
    "init_longitudinal_wf": "longitudinal",
    "init_segment_wf": "segment",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
