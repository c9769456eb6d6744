"""Values kept on disk, so that memory does not grow with their number."""

from __future__ import annotations

import pickle
import tempfile
from pathlib import Path
from typing import Generic, TypeVar

Item = TypeVar("Item")
Key = int | tuple[int, float]


class Shelf(Generic[Item]):
    """Items by key, in a private folder inside `scratch`, which the caller removes."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))

    def __getitem__(self, key: Key) -> Item:
        with (self.folder / str(key)).open("rb") as file:
            return pickle.load(file)

    def __setitem__(self, key: Key, item: Item) -> None:
        path = self.folder / str(key)
        path.unlink(missing_ok=True)  # some file systems flush a file that is overwritten
        with path.open("wb") as file:
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
