import numpy as np
import pytest

import jaxsvm
from tests.reference import noisy, signs, solve_qp

# The widest band is x₀ from 1 to 5: w = (0.5, 0) and b = -1.5.
X = np.array([[1, 0], [1, 2], [-3, 1], [5, 1], [7, 4]], np.float32)
y = np.array(["a", "a", "a", "b", "b"])


def test_margins_of_a_known_model():
    model = jaxsvm.fit(X, y, np.inf)
    np.testing.assert_allclose(jaxsvm.functional_margins(model, X, y), [1, 1, 3, 1, 2], atol=1e-3)
    np.testing.assert_allclose(jaxsvm.geometric_margins(model, X, y), [2, 2, 6, 2, 4], atol=2e-3)
    assert jaxsvm.functional_margin(model, X, y) == pytest.approx(1, abs=1e-4)
    assert jaxsvm.geometric_margin(model, X, y) == pytest.approx(2, abs=1e-3)
    assert jaxsvm.geometric_margin(model, X, y, [0, 0, 1, 0, 1]) == pytest.approx(4, abs=2e-3)
    np.testing.assert_allclose(
        jaxsvm.slacks(model, [[2, 0], [4, 0], [0, 0]], ["a"] * 3), [0.5, 1.5, 0], atol=1e-3
    )
    assert jaxsvm.support_vectors(model, X, y).on_margin.tolist() == [
        True,
        True,
        False,
        True,
        False,
    ]


def test_the_canonical_form_keeps_the_boundary():
    grid = jaxsvm.fit(X, y, [0.05, 1.0])
    assert jaxsvm.functional_margin(grid, X, y)[0] < 0.9
    canonical = jaxsvm.canonical(grid, X, y)
    np.testing.assert_allclose(jaxsvm.functional_margin(canonical, X, y), 1, rtol=1e-5)
    before, after = (jaxsvm.geometric_margins(model, X, y) for model in (grid, canonical))
    np.testing.assert_allclose(after, before, rtol=1e-5)
    with pytest.raises(ValueError, match="does not separate"):
        jaxsvm.canonical(grid, X, y[::-1])


def test_support_vectors_match_the_exact_solution():
    X, y = noisy()
    exact = solve_qp(X, y, 1)
    margin = signs(y) * (X @ exact.w + exact.b)
    support = jaxsvm.support_vectors(jaxsvm.fit(X, y), X, y)
    clear = (np.abs(margin - 1) < 1e-6) | (np.abs(margin - 1) > 0.01)
    assert clear.mean() > 0.98
    np.testing.assert_array_equal(support.on_margin[clear], np.abs(margin - 1)[clear] < 1e-6)
    np.testing.assert_array_equal(support.inside_margin[clear], margin[clear] < 1 - 1e-6)


def test_a_row_without_weight_is_no_support_vector():
    points, labels, weight = [[5], [-1], [1], [3]], [0, 0, 1, 1], [0, 1, 1, 1]
    model = jaxsvm.fit(points, labels, sample_weight=weight)
    assert np.flatnonzero(jaxsvm.support_vectors(model, points, labels, weight).mask).tolist() == [
        1,
        2,
    ]


def test_unknown_labels_are_refused():
    with pytest.raises(ValueError, match="not fitted on: 'c'"):
        jaxsvm.slacks(jaxsvm.fit(X, y), X, ["a", "b", "c", "a", "b"])
