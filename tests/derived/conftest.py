import csv

import pytest


@pytest.fixture(scope="session")
def read_rows():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    return read
