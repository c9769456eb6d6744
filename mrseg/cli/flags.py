"""Command-line flags for the fields of `Options`."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from mrseg.options import Options, flag

_PLACEHOLDERS = {"atlas": "DIR", "classes": "K", "beta": "B"}
_PLACEHOLDERS |= dict.fromkeys(("mask", "lesion_mask", "parcellation"), "FILE")


def add_option_flags(parser: argparse.ArgumentParser, each_visit: Collection[str] = ()) -> None:
    """The settings in `each_visit` take a value for each visit."""
    group = parser.add_argument_group("how to segment")
    for setting in fields(Options):
        kind, choices, text = (setting.metadata[key] for key in ("kind", "choices", "help"))
        details: dict[str, Any]
        if kind is bool:
            details = {"action": "store_true"}
        elif kind is tuple:
            details = {"nargs": "+", "action": "extend", "choices": choices}
        elif choices:
            details = {"type": kind, "choices": choices}
        else:
            parse = kind if kind in (int, float) else str  # Path("") would hide an unset variable
            details = {"type": parse, "metavar": _PLACEHOLDERS.get(setting.name, "N")}
        if setting.name in each_visit:
            details |= {"nargs": "+", "action": "extend"}
            text += "; one for each visit"
        if setting.default:
            text += f" (default {setting.default})"
        group.add_argument(
            flag(setting.name), default=setting.default, help=text.replace("%", "%%"), **details
        )


def options_from(args: argparse.Namespace) -> Options:
    return Options(**keywords_from(args))


def keywords_from(args: argparse.Namespace) -> dict[str, Any]:
    return {setting.name: getattr(args, setting.name) for setting in fields(Options)}
