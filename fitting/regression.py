"""Logistic regression, judged on folds of clips that are held out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from fitting.samples import Sample
from tracker.core.numeric.probability import logit
from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD

FOLDS = 5
_REGULARISATION = 0.1


class Fit(NamedTuple):
    """Weights fitted to all clips, and each sample's log odds by weights that never saw its clip."""

    weights: NDArray[np.float64]
    held_out: NDArray[np.float64]
    labels: NDArray[np.bool_]
    folds: NDArray[np.intp]

    def fold_scores(self, fold: int) -> tuple[float, float, float]:
        """A fold's area under the ROC curve, and the shares of its wrong and right rows left for review."""
        odds, labels = self.held_out[self.folds == fold], self.labels[self.folds == fold]
        marked = odds < logit(REVIEW_CONFIDENCE_THRESHOLD)
        return roc_auc_score(labels, odds), marked[~labels].mean(), marked[labels].mean()


def fit(clips: Mapping[str, list[Sample]], right_marked: float | None = None) -> Fit:
    """Fit samples, whose last input is 1, by clip name.

    With `right_marked`, the bias is moved so that this share of the true samples is left for review.
    """
    names = np.array([name for name, samples in clips.items() for _ in samples])
    inputs, labels, weights = map(
        np.array, zip(*(each for samples in clips.values() for each in samples), strict=True)
    )

    def solve(rows: NDArray[np.intp]) -> NDArray[np.float64]:
        model = LogisticRegression(C=_REGULARISATION, max_iter=500).fit(
            inputs[rows, :-1], labels[rows], weights[rows]
        )
        solution: NDArray[np.float64] = np.append(model.coef_, model.intercept_)
        if right_marked is not None:
            odds = inputs[rows][labels[rows]] @ solution
            solution[-1] += logit(REVIEW_CONFIDENCE_THRESHOLD) - np.quantile(odds, right_marked)
        return solution

    held_out, folds = np.zeros(len(labels)), np.zeros(len(labels), np.intp)
    for fold, (seen, unseen) in enumerate(GroupKFold(FOLDS).split(inputs, groups=names)):
        held_out[unseen], folds[unseen] = inputs[unseen] @ solve(seen), fold
    return Fit(solve(np.arange(len(labels))), held_out, labels, folds)
