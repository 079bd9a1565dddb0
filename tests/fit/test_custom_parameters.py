"""A custom kernel's parameters, which may be grids or any pytrees, and its embedding."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._fit.arguments import check_kernel
from jaxsvm._fit.grid import Grid
from jaxsvm.kernels import Custom
from tests.kernel_reference import solve_dual, wavy
from tests.thorough import thorough

X, TARGET = wavy(80, 3)
y = np.where(TARGET > 0, 1.0, -1.0)
TRAIN, RANDOM = np.arange(80) < 60, np.random.default_rng(0)
# Like an equinox module, it has leaves that are no floating arrays.
Network = namedtuple("Network", "layers activation order key")
LAYERS = [{"W": RANDOM.normal(size=(3, 4)), "b": np.zeros(4)}, {"W": np.eye(4), "b": np.ones(4)}]
NETWORK = Network(LAYERS, jnp.tanh, np.array([2, 0, 1]), jax.random.key(0))


def features(x, net):
    x = x[..., net.order] + 0 * jax.random.uniform(net.key)
    for layer in net.layers:
        x = net.activation(x @ layer["W"] + layer["b"])
    return x


def gaussian(u, v, gamma):
    return jnp.exp(-(gamma * (u - v) ** 2).sum())


def exact_matrix(layers, gamma):
    rows = X[:, NETWORK.order].astype(float)
    for layer in layers:
        rows = np.tanh(rows @ layer["W"] + layer["b"])
    return np.exp(-gamma * cdist(rows, rows[TRAIN], "sqeuclidean"))


def exact_scores(layers, gamma=2.0, C=3.0):
    K = exact_matrix(layers, gamma)
    dual, b, _ = solve_dual(K[TRAIN], y[TRAIN], C, 1.0, None, 1)
    return K[~TRAIN] @ dual + b


def deep_kernel(net=NETWORK, gamma=2.0):
    return Custom(gaussian, {"net": net, "gamma": gamma}, embedding=features)


@pytest.mark.parametrize(
    ("function", "params", "shape"),
    [
        (gaussian, {"gamma": np.ones(3)}, ()),
        (gaussian, {"gamma": jnp.ones(3)}, ()),
        (gaussian, {"gamma": [1.0, 2.0, 3.0]}, (3,)),
        (gaussian, {"gamma": np.ones(5)}, (5,)),
        (gaussian, {"gamma": np.ones(1)}, (1,)),
        (lambda x, z, s: s * x @ z, {"s": range(1, 4)}, (3,)),
        (lambda x, z, s: s * (x @ z), {"s": np.ones((3, 2))}, (3, 2)),
        (lambda x, z, s: s[0] + s[1] * x @ z, {"s": (1.0, 2.0)}, ()),
        (lambda x, z, s, W: s * (x @ W @ z), {"s": np.ones(3), "W": np.eye(3)}, (3,)),
        (lambda x, z, a, b: a + b * (x @ z), {"a": np.ones(2), "b": np.ones(3)}, (2, 3)),
        (lambda x, z, p: p["a"] + x @ z, {"p": {"a": 1.0}}, ()),
        (lambda x, z, params: x @ params @ z, {"params": np.eye(3)}, ()),
    ],
)
def test_an_array_is_a_grid_only_if_the_function_cannot_take_it_whole(function, params, shape):
    kernel = check_kernel(Custom(function, params), X, None)
    assert Grid.of(1.0, kernel, None, X.dtype).shape == shape
    assert Grid.of(1.0, check_kernel(kernel, X, None), None, X.dtype).shape == shape


def test_parameters_without_names_are_refused():
    with pytest.raises(ValueError, match="params must be a dict"):
        jaxsvm.fit(X, y, kernel=Custom(gaussian, NETWORK))


def test_a_row_passes_through_the_embedding_once():
    seen = []

    def embedding(x):
        jax.debug.callback(seen.append, x[0])
        return x

    Custom(jnp.dot, embedding=embedding)(X[:5], X[:7]).block_until_ready()
    jax.effects_barrier()
    assert len(seen) == 12


@thorough
def test_a_network_shares_a_grid_and_new_weights_compile_nothing(compilations):
    for factor in (1, 2):
        compilations.clear()
        layers = jax.tree.map(lambda leaf, factor=factor: leaf * factor, LAYERS)
        kernel = deep_kernel(NETWORK._replace(layers=layers), [0.5, 2.0])
        found = jaxsvm.fit(X[TRAIN], y[TRAIN], 3.0, kernel=kernel)[1].decision_function(X[~TRAIN])
        np.testing.assert_allclose(found, exact_scores(layers), atol=0.01)
    assert not compilations


@thorough
def test_a_vector_weighs_each_feature():
    gamma = np.array([2.0, 0.1, 0.5])
    model = jaxsvm.fit(X, y, kernel=Custom(gaussian, {"gamma": gamma}))
    peer = SVC(gamma=1, tol=1e-6).fit(X * gamma**0.5, y)
    expected = peer.decision_function(X * gamma**0.5)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=0.01)


def slope_along(change, function):
    up, down = (jax.tree.map(lambda a, b, h=h: a + h * b, LAYERS, change) for h in (1e-5, -1e-5))
    return (function(exact_scores(up)) - function(exact_scores(down))) / 2e-5


def inner(first, second):
    return sum(jax.tree.leaves(jax.tree.map(lambda a, b: float((a * b).sum()), first, second)))


@thorough
@pytest.mark.parametrize("closed_over", [False, True])
def test_the_gradient_in_a_networks_weights(closed_over):
    def total(layers):
        net = NETWORK._replace(layers=layers)
        closing = Custom(gaussian, {"gamma": 2.0}, embedding=lambda x: features(x, net))
        kernel = closing if closed_over else deep_kernel(net)
        return jaxsvm.fit(X[TRAIN], y[TRAIN], 3.0, kernel=kernel).decision_function(X[~TRAIN]).sum()

    change = jax.tree.map(lambda leaf: np.cos(np.arange(leaf.size)).reshape(leaf.shape), LAYERS)
    found = inner(jax.jit(jax.grad(total))(LAYERS), change)
    assert found == pytest.approx(slope_along(change, np.sum), rel=0.02)


@thorough
def test_tune_moves_a_network_along_its_gradient():
    def metric(_, scores, sample_weight=None):
        return jnp.average(scores, weights=sample_weight)

    options = {"folds": ~TRAIN, "metric": metric, "over": "net", "tuner": optax.sgd(1e-3)}
    tuned = jaxsvm.tune(X, y, 3.0, kernel=deep_kernel(), steps=2, **options)
    net = tuned.best_params["net"]
    assert tuned.best_index == 1
    assert net.activation is jnp.tanh
    step = jax.tree.map(lambda new, old: (new - old) / 1e-3, net.layers, LAYERS)
    assert inner(step, step) == pytest.approx(slope_along(step, np.mean), rel=0.03)
    K = exact_matrix(net.layers, 2.0)
    np.testing.assert_allclose(tuned.model.kernel(X, X[TRAIN]), K, atol=1e-5)
    assert "is best at C = 3, gamma = 2" in repr(tuned)


@thorough
@pytest.mark.parametrize("vector", [False, True])
def test_tune_finds_the_columns_that_matter(vector):
    rows = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] > 0
    kernel = Custom(gaussian, {"gamma": np.full(8, 0.1)})
    if not vector:
        W = np.random.default_rng(1).normal(size=(8, 4)) / 4
        kernel = Custom(gaussian, {"W": W, "gamma": 1.0}, embedding=lambda x, W: x @ W)
    tuned = jaxsvm.tune(rows[:250], labels[:250], kernel=kernel, folds=3, steps=20)
    assert tuned.cv.mean("roc_auc")[0] < 0.9
    assert jaxsvm.metrics.roc_auc(labels[250:], tuned.model.decision_function(rows[250:])) > 0.93
