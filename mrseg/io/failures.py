"""A derivative's record of the scans that failed: a file each, so that jobs need no lock."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mrseg.errors import OutputError
from mrseg.io.staging import write_file

_FOLDER = "logs"
_ENDING = "_failed.txt"
# From where a path begins to its last slash. Folders may have spaces and commas in their names.
_FOLDERS = re.compile(r"""(?:^|(?<=[\s'"(])(?=/))(?:(?!: |; |,? '?/).)*/""")


def record_failure(derivative: Path, name: str, cause: str, details: str = "") -> None:
    """The cause is the first line. A full disk must not keep it from reaching the terminal."""
    with suppress(OutputError):
        text = f"{' '.join(cause.splitlines())}\n{details}"
        write_file(derivative / _FOLDER / f"{name}{_ENDING}", text)


def forget_failure(derivative: Path, name: str) -> None:
    (derivative / _FOLDER / f"{name}{_ENDING}").unlink(missing_ok=True)


def read_failures(derivative: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """Each cause, by the scan's name: of all the scans, or of those of these `names`."""
    folder = derivative / _FOLDER
    if names is None:
        paths = sorted(folder.glob(f"sub-*{_ENDING}"))
    else:
        paths = [path for name in names if (path := folder / f"{name}{_ENDING}").exists()]
    return {
        path.name.removesuffix(_ENDING): path.read_text(encoding="utf-8").partition("\n")[0]
        for path in paths
    }


def without_folders(cause: str, roots: Iterable[Path]) -> str:
    """A message with its files by name alone, since folders can hold patients' names.

    `roots` are removed whatever punctuation they have.

    >>> without_folders("/data/Doe, Jane/t1.nii: is empty", [])
    't1.nii: is empty'
    """
    for root in sorted(map(str, roots), key=len, reverse=True):
        cause = cause.replace(f"{root}/", "/")
    return _FOLDERS.sub("", cause)
