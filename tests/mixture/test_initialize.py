import numpy as np
import pytest
from scipy import special, stats
from sklearn.cluster import KMeans

from mrseg.mixture import initialize

CENTRES = np.array([[0.0, 0], [6, 5], [12, -2]])


def clusters(rng, size=3000):
    return (CENTRES[rng.choice(3, size, p=[0.5, 0.3, 0.2])] + rng.normal(size=(size, 2))).T


def test_kmeans_plus_plus_draws_by_squared_distance():
    values, rng = np.array([[0.0, 1, 3]]), np.random.default_rng(0)
    draws = np.array([initialize.kmeans_plus_plus(values, 2, rng)[:, 0] for _ in range(3000)])
    assert np.all(draws[:, 0] != draws[:, 1])
    assert np.mean(draws[draws[:, 0] == 0, 1] == 3) == pytest.approx(9 / 10, abs=0.03)


def test_kmeans_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    values = clusters(rng) + rng.normal(size=(2, 3000))
    theirs = KMeans(3, n_init=3, tol=0, random_state=0).fit(values.T).cluster_centers_
    ours = initialize.kmeans(values, 3, rng, 1e-6)
    np.testing.assert_allclose(ours.means, theirs[theirs[:, 0].argsort()], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_dual_em_centres_a_bounded_prior_on_the_clusters(seed):
    rng = np.random.default_rng(seed)
    start, prior = initialize.dual_em(clusters(rng), 3, rng, 1e-6)
    np.testing.assert_allclose(prior.shapes.means, CENTRES, atol=0.5)  # poor runs count too
    np.testing.assert_allclose(prior.shapes.scatters, 2 * start.covariances)
    assert np.all((prior.shapes.counts > 0) & (prior.shapes.counts <= 100))
    total = prior.weights.concentrations.sum()
    assert total <= 300 + 1e-9
    np.testing.assert_allclose(prior.weights.concentrations / total, [0.5, 0.3, 0.2], atol=0.15)


def test_the_dirichlet_is_the_likeliest_one():
    weights = stats.dirichlet([0.7, 3, 8]).rvs(4000, random_state=0)
    found = initialize.fit_dirichlet(weights, 1000)
    gradient = np.log(weights).mean(0) - special.digamma(found) + special.digamma(found.sum())
    np.testing.assert_allclose(gradient, 0, atol=1e-5)
    agreeing = initialize.fit_dirichlet(np.tile([0.25, 0.75], (10, 1)), 200)
    np.testing.assert_allclose(agreeing, [50, 150], atol=0.5)


def test_inverse_digamma():
    roots = np.logspace(-4, 5, 50)
    np.testing.assert_allclose(initialize.inverse_digamma(special.digamma(roots)), roots, 1e-9)


def test_the_floor_follows_rounding_but_not_a_few_classes():
    smooth = np.random.default_rng(0).normal(0, 30, 5000)
    floor = initialize.variance_floor(np.stack([smooth, 2 * np.rint(smooth / 2), smooth > 0]))
    np.testing.assert_allclose(floor, [900e-6, 4 / 12, 0.25e-6], rtol=0.05)
