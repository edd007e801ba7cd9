"""Pictures: a run's learning curve, and a map of a model's words. They need the `plot` extra."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmlm.analysis.vectors import WordVectors
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.plotting import check_plot, new_figure, save_figure
from rbmlm.text.lines import printable

_MAX_NUDGE = 40  # half lines that a label may move


def draw_learning_curve(records: Sequence[dict[str, float]], path: PathLike) -> None:
    """Draw the losses of each epoch."""
    figure = new_figure(6, 4)
    axes, epochs = figure.subplots(), [record["epoch"] for record in records]
    for key, label in (("train_loss", "training"), ("valid_loss", "validation")):
        if key in records[0]:
            axes.plot(epochs, [record[key] for record in records], "o-", label=label)
    axes.set(xlabel="epoch", ylabel="loss")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    save_figure(figure, path)


def draw_word_map(vectors: WordVectors, path: PathLike, count: int = 400, seed: int = 1) -> None:
    """Draw a t-SNE map of the most frequent words, coloured by k-means clusters of the map."""
    check_plot(path, "sklearn")
    from sklearn.cluster import KMeans
    from sklearn.manifold import TSNE

    words = vectors.words[:count]
    if len(words) < 5:
        raise InputError(f"a map needs at least 5 words, and there are {len(words)}")
    projection = TSNE(
        perplexity=min(20, (len(words) - 1) / 3), metric="cosine", init="random", random_state=seed
    )
    points = projection.fit_transform(vectors.vectors[: len(words)])
    inches = max(4.0, 0.55 * len(words) ** 0.5)
    figure = new_figure(1.3 * inches, inches)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.update_datalim(points)
    axes.autoscale_view()
    axes.set_axis_off()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of missing glyphs and of equal points, one for each
        clusters = KMeans(min(10, len(words) // 2), random_state=seed).fit_predict(points)
        style = {"size": 9, "ha": "center", "va": "center", "parse_math": False}
        labels = [
            axes.text(*point, printable(word), color=f"C{cluster}", **style)
            for word, point, cluster in zip(words, points, clusters, strict=True)
        ]
        _spread(labels, axes.transData)
        save_figure(figure, path)


def _spread(labels: Sequence[Any], to_pixels: Any) -> None:
    """Move each label to the nearest spot where it covers no earlier one."""
    grid = np.mgrid[-_MAX_NUDGE:_MAX_NUDGE, -_MAX_NUDGE:_MAX_NUDGE].reshape(2, -1).T
    nudges = grid[np.argsort(np.hypot(*grid.T), kind="stable")] / 2
    taken = np.empty((0, 2, 2))  # centres and half sizes
    for label in labels:
        box = label.get_window_extent()
        half = box.size / 2 + (2, 0)
        for spot in box.get_points().mean(axis=0) + nudges * box.height:
            if not (np.abs(taken[:, 0] - spot) < taken[:, 1] + half).all(axis=1).any():
                break
        label.set_position(to_pixels.inverted().transform(spot))
        taken = np.append(taken, [[spot, half]], axis=0)
