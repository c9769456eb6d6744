"""Fixtures for every test: one small simulated head, and its segmentation. Do not modify them."""

import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def head():
    """A T1-weighted head at 3 mm, with its truth."""
    from mrseg.validation.phantom import simulate

    return simulate(3.0)


@pytest.fixture(scope="session")
def head_file(head, tmp_path_factory):
    return head.save(tmp_path_factory.mktemp("head"))[0]


@pytest.fixture(scope="session")
def head_result(head_file):
    from mrseg import segment

    return segment(head_file)


@pytest.fixture(scope="session")
def lesioned_head():
    """A T1 and a FLAIR at 3 mm, with 20 ml of WM lesions."""
    from mrseg.validation.phantom import simulate

    return simulate(3.0, contrasts=("T1w", "FLAIR"), lesions=20)


@pytest.fixture(scope="session")
def with_volumes():
    """Gives a segmentation other volumes, from millilitres by name."""
    from dataclasses import replace

    from mrseg.core.results import Measurement

    def change(segmentation, volumes, **changes):
        kinds = {"lesion": "lesion", "total": "total"}
        rows = tuple(
            Measurement(name, kinds.get(name, "tissue"), ml) for name, ml in volumes.items()
        )
        return replace(segmentation, measurements=rows, **changes)

    return change
