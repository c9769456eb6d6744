import pytest


@pytest.fixture(scope="session")
def brain():
    """A stripped brain at 4 mm. Without an atlas it segments in a moment."""
    from mrseg.validation.phantom import simulate

    return simulate(4.0, head=False, contrasts=("T1w", "T2w"))


@pytest.fixture(scope="session")
def brain_files(brain, tmp_path_factory):
    return brain.save(tmp_path_factory.mktemp("brain"))


@pytest.fixture
def plant(tmp_path):
    """Makes files in a study's folder, empty or as copies of one file, and returns the folder."""

    def make(*names, like=None):
        for name in names:
            path = tmp_path / "study" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(like.read_bytes() if like else b"")
        return tmp_path / "study"

    return make
