"""Learning curves, and a permutation test's scores."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxsvm._backend.arrays import to_host
from jaxsvm._inputs.checks import choose, require
from jaxsvm._models.tables import HEADINGS, format_params
from jaxsvm._selection.learning import LearningCurve
from jaxsvm._selection.permutation import PermutationTest
from jaxsvm.plot._canvas import BAND_OPACITY, MOST_ENTRIES, add_to_legend, axes_or_new, name_axes

MOST_BINS = 30


def _point_names(params: dict[str, np.ndarray], shape: tuple[int, ...]) -> list[str]:
    """For each point of a grid, the parameters that tell it apart, as the end of a label."""
    count = int(np.prod(shape))
    if count > MOST_ENTRIES // 2:
        raise ValueError(f"These results are for {count} points: draw at most {MOST_ENTRIES // 2}")
    flat = {name: to_host(v).reshape(count, *v.shape[len(shape) :]) for name, v in params.items()}
    varying = {name: values for name, values in flat.items() if (values != values[0]).any()}
    names = [format_params({n: v[point] for n, v in varying.items()}) for point in range(count)]
    return [name and f" ({name})" for name in names]


def learning_curve(
    curve: LearningCurve, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Training and test scores against the training rows, in bands of one standard deviation.

    Args:
        curve: What `jaxsvm.learning_curve` gave. Each point of its grid gets a colour.
        metric: One that it holds. The default is the first.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> curve = jaxsvm.learning_curve(np.arange(30.0)[:, None], [0] * 15 + [1] * 15)
        >>> learning_curve(curve, "roc_auc").get_ylabel()
        'ROC AUC'
    """
    metric = next(iter(curve.test_scores), "") if metric is None else metric
    choose("metric", metric, curve.test_scores)
    order = np.argsort(sizes := to_host(curve.sizes))
    test, train = (to_host(scores[metric]) for scores in (curve.test_scores, curve.train_scores))
    names, shape = _point_names(curve.params, test.shape[:-2]), (-1, *test.shape[-2:])
    ax, entries = axes_or_new(ax), []
    for point, name in enumerate(names):
        colour = None
        for part, scores, style in (("test", test, "-"), ("training", train, "--")):
            own = scores.reshape(shape)[point, order]
            mean, std = own.mean(axis=-1), own.std(axis=-1)
            (line,) = ax.plot(sizes[order], mean, style, marker=".", color=colour)
            colour = line.get_color()
            band = sizes[order], mean - std, mean + std
            ax.fill_between(*band, linewidth=0, alpha=BAND_OPACITY, color=colour)
            entries.append((line, part + name))
    name_axes(ax, "training rows", HEADINGS.get(metric, metric))
    add_to_legend(ax, entries)
    return ax


def permutation_test(test: PermutationTest, *, ax: Axes | None = None) -> Axes:
    """A histogram of the shuffled labels' scores, with a line at that of the true labels.

    Args:
        test: What `jaxsvm.permutation_test` gave. Each point of its grid gets a colour.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = np.arange(20.0)[:, None], [0] * 10 + [1] * 10
        >>> permutation_test(jaxsvm.permutation_test(X, y, permutations=9)).get_xlabel()
        'accuracy'
    """
    null, scores, p_values = map(to_host, (test.null, test.score, test.p_value))
    names, defined = _point_names(test.params, scores.shape), null[np.isfinite(null)]
    require(defined.size > 0, f"{test.metric} is undefined for every shuffle")
    # A count of rows takes few values, and more bins than those would leave gaps.
    edges = np.histogram_bin_edges(defined, min(np.unique(defined.round(6)).size, MOST_BINS))
    ax = axes_or_new(ax)
    entries: list[tuple[Artist, str]] = []
    for name, own, score, p_value in zip(
        names, null.reshape(len(names), -1), scores.flat, p_values.flat, strict=True
    ):
        bars = ax.stairs(np.histogram(own, edges)[0], edges, fill=True, alpha=0.5)
        line = ax.axvline(score, color=bars.get_facecolor()[:3], linewidth=2)
        entries.append((bars, f"shuffled labels{name}"))
        entries.append((line, f"true labels{name}: {score:.3g}, p = {p_value:.2g}"))
    name_axes(ax, HEADINGS.get(test.metric, test.metric), "shuffles")
    add_to_legend(ax, entries)
    return ax
