"""Our special functions against SciPy's."""

import numpy as np
import pytest
from scipy import special as scipy_special

from mrseg.mixture import special

X = np.geomspace(1e-6, 1e7, 300).reshape(3, 100)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (special.gammaln, scipy_special.gammaln),
        (special.digamma, scipy_special.digamma),
        (special.trigamma, lambda x: scipy_special.polygamma(1, x)),
        (lambda x: special.betaln(x, x / 3), lambda x: scipy_special.betaln(x, x / 3)),
    ],
)
def test_they_agree(ours, theirs):
    np.testing.assert_allclose(ours(X), theirs(X), rtol=1e-11, atol=1e-12)
    assert ours(2.5) == pytest.approx(theirs(2.5))
