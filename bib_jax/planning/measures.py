"""What a column's name says about its values: whether high or low is good, and how to make a loss of them."""

import dataclasses
import re
from typing import Any

import numpy as np

from bib_jax.files.cells import folded, words
from bib_jax.files.table import Table

_ACCURACY = re.compile(r"\b(acc|accuracy|accuracies|top ?\d|exact match)\b")
_SCORE = re.compile(
    r"\b(f1|f ?score|auc|auroc|auprc|ap|map\d*|precision|recall|sensitivity|specificity|dice|m?iou|jaccard|"
    r"r ?2|r squared|explained variance|pearson|spearman|correlation|mcc|kappa|bleu|rouge\w*|meteor|ndcg|mrr|"
    r"psnr|ssim|reward|return|likelihood|balanced)\b"
)
_LOSS = re.compile(
    r"\b(loss|losses|logloss|errors?|err|mistakes|misclassification|r?msl?e|mae|s?mape|nll|perplexity|ppl|"
    r"entropy|deviance|brier|crps|[wc]er|fid|regret|neg(ative)? log|false (neg|pos)\w*|drop|"
    r"degradation)\b|\b(1|100|one) ?(−|minus)"
)
_COMPLEMENT = re.compile(r"\b(1|100|one)[\s_]*-", re.IGNORECASE)
_RATES = {"error", "err", "mistakes", "misclassification"}
_NOT_RATES = {"squared", "square", "sq", "absolute", "abs", "relative", "std", "standard", "rms", "neg"}
_NOT_RATES |= {"balanced"}


@dataclasses.dataclass(frozen=True)
class Measure:
    """A column's `name` and its `kind`, such as `"loss"` or `"accuracy"`. A score becomes a loss by being
    taken from a `ceiling`, which is None for a loss."""

    name: str
    kind: str
    ceiling: float | None = None

    @property
    def meaning(self) -> str:
        """What the loss is, such as `100 − accuracy`."""
        if self.ceiling is None:
            return self.name
        return f"{self.ceiling:g} − {self.name}" if self.ceiling else f"−{self.name}"

    def flipped(self, value: Any) -> Any:
        """The loss for a value in the file's own terms, and also the reverse."""
        return value if self.ceiling is None else self.ceiling - value

    def counts_mistakes(self, losses: np.ndarray) -> bool:
        """Whether a loss is the share of examples that are wrong."""
        is_rate = self.kind == "loss" and words(self.name) & _RATES and not words(self.name) & _NOT_RATES
        return self.kind == "accuracy" or bool(is_rate and losses.max() <= 1)


def measure_named(name: str) -> str | None:
    """`"loss"`, `"accuracy"` or `"score"`; or None if the name does not say."""
    plain = " ".join(re.findall(r"[^\W_]+|−", folded(name)))
    text = f"{plain} | {' '.join(sorted(words(name)))}"
    if _is_negated(name) or "skill" in words(name):
        return "score"
    if _LOSS.search(text) or _COMPLEMENT.search(name):
        return "loss"
    if _SCORE.search(text):
        return "score"
    return "accuracy" if _ACCURACY.search(text) else None


def _is_negated(name: str) -> bool:
    """As scikit-learn's `neg_mean_squared_error` is. A `neg_log_likelihood` is a plain loss, and so
    is a `false_neg_rate`."""
    named = words(name)
    is_negated = "neg" in named or (
        "negative" in named and bool(_LOSS.search(" ".join(named - {"negative"})))
    )
    return is_negated and not named & {"likelihood", "false"}


def as_losses(table: Table, column: int, name: str, kind: str) -> tuple[np.ndarray, Measure]:
    """A column as losses, and its measure.

    A score's ceiling changes no decision. It is 0, 1 or 100 if one of those fits, and else above its range.
    """
    values, ceiling = table.numbers(column), None
    table.require(np.abs(values) < 1e30, column, "is too large")
    if kind == "accuracy":
        ceiling = 100.0 if len(values) and np.median(values) > 1 else 1.0
        table.require(
            (values >= 0) & (values <= ceiling), column, f"is not an accuracy from 0 to {ceiling:g}"
        )
    elif kind == "score":
        ceiling = _ceiling_of(name, values)
    measure = Measure(name, kind, ceiling)
    return measure.flipped(values), measure


def _ceiling_of(name: str, scores: np.ndarray) -> float:
    top = scores.max(initial=-np.inf)
    if top <= 0 and (_is_negated(name) or top < 0):
        return 0.0
    if top <= 1 or (top <= 100 and not words(name) & {"reward", "return", "psnr"} and measure_named(name)):
        return 1.0 if top <= 1 else 100.0
    return float(np.ceil(top + np.ptp(scores)))


def wrong_direction(table: Table, measure: Measure, evidence: str) -> ValueError:
    """The error for a column that was taken for a loss and behaves like a score, or the reverse."""
    good = "high" if measure.ceiling is None else "low"
    return ValueError(
        f"{table.path}: {evidence}, so {good} values of {measure.name!r} may be good; say which with "
        "--measure score or --measure loss"
    )
