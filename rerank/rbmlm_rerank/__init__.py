"""Add features to n-best lists, tune their weights, and rerank, with any scorer."""

from typing import TYPE_CHECKING

from rbmlm.lazy import lazy_exports

if TYPE_CHECKING:
    from rbmlm_rerank.adding import SentenceScorer, add_features
    from rbmlm_rerank.formats import ListFormat
    from rbmlm_rerank.metrics import Judge
    from rbmlm_rerank.nbest import NBestList
    from rbmlm_rerank.reranking import Comparison, Ranking, rerank
    from rbmlm_rerank.tuning import Tuning, tune
    from rbmlm_rerank.weights import FeatureWeights

__all__ = [
    "Comparison",
    "FeatureWeights",
    "Judge",
    "ListFormat",
    "NBestList",
    "Ranking",
    "SentenceScorer",
    "Tuning",
    "add_features",
    "rerank",
    "tune",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "adding": ["SentenceScorer", "add_features"],
        "formats": ["ListFormat"],
        "metrics": ["Judge"],
        "nbest": ["NBestList"],
        "reranking": ["Comparison", "Ranking", "rerank"],
        "tuning": ["Tuning", "tune"],
        "weights": ["FeatureWeights"],
    },
)
