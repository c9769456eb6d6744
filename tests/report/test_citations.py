"""The data's makers are cited as they ask to be."""

from mrseg.report.citations import references
from mrseg.validation.summary import BRAINWEB


def test_the_atlas_has_its_group_author():
    (atlas,) = references("(Fonov et al., 2011)")
    assert "Collins DL, Brain Development Cooperative Group (2011)" in atlas


def test_brainweb_has_its_database_phantom_and_simulator():
    assert [work.split()[0] for work in BRAINWEB.references[:3]] == ["Cocosco", "Collins", "Kwan"]
