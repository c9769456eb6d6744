"""`mrseg demo`: `mrseg segment` on the bundled head."""

from __future__ import annotations

import argparse

from mrseg.cli.segment import add_settings, segment_into_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)


def run(args: argparse.Namespace) -> int:
    from mrseg.io.atlases import demo_scan

    return segment_into_folder([demo_scan()], args)
