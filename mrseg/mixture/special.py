"""Log-gamma and its derivatives, for a few positive numbers at a time.

SciPy has them, but importing its special functions takes a twentieth of a whole run.
"""

from __future__ import annotations

import math

import numpy as np

_SHIFTS = np.arange(10)  # the recurrence moves x past 10, where the asymptotic series is exact


def gammaln(x: np.ndarray | float) -> np.ndarray:
    return np.reshape([math.lgamma(each) for each in np.ravel(x).tolist()], np.shape(x))


def digamma(x: np.ndarray | float) -> np.ndarray:
    far = np.add(x, len(_SHIFTS), dtype=float)
    u = far**-2
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return np.log(far) - 0.5 / far - series - (1 / np.add.outer(x, _SHIFTS)).sum(-1)


def trigamma(x: np.ndarray | float) -> np.ndarray:
    far = np.add(x, len(_SHIFTS), dtype=float)
    u = far**-2
    series = u * (1 / 6 - u * (1 / 30 - u * (1 / 42 - u * (1 / 30 - u * 5 / 66))))
    return (1 + series) / far + u / 2 + (np.add.outer(x, _SHIFTS) ** -2.0).sum(-1)


def betaln(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    return gammaln(a) + gammaln(b) - gammaln(np.add(a, b))
