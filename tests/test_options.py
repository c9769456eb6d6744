from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import mrseg
from mrseg import OptionError, Options
from mrseg.cli import build_parser
from mrseg.cli.flags import options_from
from mrseg.options import flag

AUTO = {"no_atlas": True, "classes": "auto"}


@pytest.mark.parametrize(
    "settings",
    [
        {"classes": 3},
        {"no_atlas": True, "atlas": "mine"},
        {"no_atlas": True, "init": "atlas"},
        {"no_atlas": True, "standard_space": True},
        {"no_atlas": True, "parcellation": "lobes.nii"},
        {"no_atlas": True, "five_tissue": True},
        {"standard_resolution": 1},
        {"standard_resolution": 1, "standard_space": True, "atlas": "mine"},
        {"no_atlas": True, "classes": 4, "selection": "bic"},
        {"no_atlas": True, "classes": 1},
        {"no_atlas": True, "classes": "many"},
        {**AUTO, "model": "map", "selection": "stick-breaking"},
        {**AUTO, "model": "em", "selection": "prune"},
        {"spatial": "none", "beta": 0.2},
        {"spatial": "none", "connectivity": 6},
        {"spatial": "none", "contrast_sensitive": True},
        {"beta": 0, "connectivity": 26},
        {"beta": -1},
        {"beta": float("nan")},
        {"bias_degree": 2.5},
        {"bias_degree": True},
        {"bias_degree": 40},
        {"connectivity": 8},
        {"threads": 0},
        {"model": None},
        {"student_t": "no"},
        {"scan_contrasts": ["T1w", "DWI"]},
        {"scan_contrasts": []},
        {"lesion_mask_on": 0},
        {"mask": ""},
        {"mask": np.ones((2, 2))},
    ],
    ids=str,
)
def test_invalid_or_idle_settings_are_refused_by_name(settings):
    with pytest.raises(OptionError, match=flag(list(settings)[-1])) as refusal:
        Options(**settings)
    assert "\n" not in str(refusal.value)


def test_values_take_their_settings_own_type():
    options = Options(mask="m.nii", no_atlas=True, classes="4", beta=1, threads=np.int64(2))
    assert (options.mask, options.classes) == (Path("m.nii"), 4)
    assert (type(options.beta), type(options.threads)) == (float, int)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(OptionError, match="bias_degre is not an option"):
        mrseg.segment("unread.nii", bias_degre=2)


def test_flags_give_the_same_options_as_keywords():
    def parse(line):
        return options_from(build_parser("segment").parse_args(f"segment a -o b {line}".split()))

    assert parse("") == Options()
    expected = Options(**AUTO, selection="prune", beta=0.5, connectivity=18, mask="m")
    line = "--no-atlas --classes auto --selection prune --beta .5 --connectivity 18 --mask m"
    assert parse(line) == expected
    assert parse("--scan-contrasts T1w FLAIR") == Options(scan_contrasts=["T1w", "FLAIR"])


def test_the_manual_lists_every_option():
    manual = (Path(__file__).parents[1] / "docs/usage.md").read_text()
    assert [each.name for each in fields(Options) if f"`{flag(each.name)}" not in manual] == []
