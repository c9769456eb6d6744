import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def test_the_image_pins_every_dependency():
    lines = (ROOT / "docker/requirements.txt").read_text().split()
    pins = dict(line.split("==") for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pins.get(needed.name.lower(), "0") in needed.specifier, f"{needed}: run make pins"
