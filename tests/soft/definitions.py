"""The smooth metrics and losses from their definitions: every pair, in NumPy's float64."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax


def cubic(z):
    t = np.clip(z / 6 + 0.5, 0, 1)
    return t * t * (3 - 2 * t)


STEPS = {"polynomial": cubic, "logistic": expit}


def higher(score, temperature, step):
    """How far row j (column) is above row i."""
    return STEPS[step]((score[None, :] - score[:, None]) / temperature)


def class_shares(y, weight):
    return (weight * rows / (weight @ rows) for rows in (y, ~y))


def roc_auc(y, score, weight, temperature, step):
    positives, negatives = class_shares(y, weight)
    return negatives @ higher(score, temperature, step) @ positives


def pr_auc(y, score, weight, temperature, step):
    counted = np.where(score == score[:, None], 1, higher(score, temperature, step))
    precision = (counted @ (weight * y)) / (counted @ weight)
    return np.average(precision, weights=weight * y)


def partial_auc(y, score, weight, temperature, step, max_fpr=0.1):
    positives, negatives = class_shares(y, weight)
    z = score / temperature
    cut = brentq(lambda c: negatives @ expit(z - c) - max_fpr, -1e3, 1e3, xtol=1e-14)
    kept = expit(z - cut)
    area = (kept * negatives) @ higher(score, temperature, step) @ (kept * positives)
    return (1 + (area - max_fpr**2 / 2) / (max_fpr - max_fpr**2 / 2)) / 2


def spearman(y, score, weight, temperature, step):
    true_ranks = np.sign(y[None, :] - y[:, None]) @ weight
    covariance = np.cov(true_ranks, higher(score, temperature, step) @ weight, aweights=weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def equal_error_rate(y, score, weight, temperature):
    positives, negatives = class_shares(y, weight)
    z = score / temperature
    cut = brentq(
        lambda c: negatives @ expit(z - c) - positives @ expit(c - z), -1e4, 1e4, xtol=1e-14
    )
    return negatives @ expit(z - cut)


def hinge(y, score, weight, margin, power):
    losses = np.maximum(0, margin - (score[:, None] - score)) ** power
    return np.average(losses, weights=np.outer(weight, weight) * (y[:, None] > y))


def area_under_min(y, score, weight, rates=True):
    positives, negatives = class_shares(y, weight) if rates else (weight * y, weight * ~y)
    edges = np.unique(score)
    above = score > (edges[1:, None] + edges[:-1, None]) / 2
    return np.diff(edges) @ np.minimum(above @ negatives, ~above @ positives)


def confusion_matrix(y, scores, weight, temperature):
    shares = softmax(scores / temperature, axis=1) * weight[:, None]
    return np.stack([shares[y == label].sum(axis=0) for label in range(scores.shape[1])])


def slope(function, arguments, position, direction, size=1e-6):
    """A central difference along a direction in one argument."""

    def at(shift):
        moved = list(arguments)
        moved[position] = moved[position] + shift * direction
        return function(*moved)

    return (at(size) - at(-size)) / (2 * size)
