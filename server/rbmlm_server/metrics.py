"""Prometheus metrics. docs/serving.md lists them."""

import bisect
import collections
import itertools
from collections.abc import Iterator

from prometheus_client import metrics_core as families
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from rbmlm_server.errors import Status
from rbmlm_server.limits import Budget
from rbmlm_server.models import Models

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 5, 30, float("inf"))


class Metrics(Collector):
    """Plain counters that only the event loop writes. Prometheus' own take a lock at each step."""

    def __init__(self, models: Models, budget: Budget) -> None:
        self._models, self._budget = models, budget
        self.in_flight = 0
        self.ngrams, self.words, self.unknown_words = (
            dict.fromkeys(models.hashes(), 0) for _ in range(3)
        )
        self._calls: dict[tuple[str, Status], int] = collections.defaultdict(int)
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._buckets: dict[str, list[int]] = collections.defaultdict(lambda: [0] * len(_BUCKETS))

    def count_call(self, method: str, status: Status, seconds: float) -> None:
        """Note a call's end."""
        self._calls[method, status] += 1
        self._seconds[method] += seconds
        self._buckets[method][bisect.bisect_left(_BUCKETS, seconds)] += 1

    def collect(self) -> Iterator[families.Metric]:
        """Yield every metric. This runs in the exporter's thread."""
        counter, gauge = families.CounterMetricFamily, families.GaugeMetricFamily
        yield gauge("rbmlm_calls_in_flight", "Calls in flight", self.in_flight)
        yield gauge("rbmlm_claimed_bytes", "The memory budget in use", self._budget.used)
        calls = counter("rbmlm_calls", "Calls ended", labels=["method", "code"])
        for (method, status), count in self._calls.copy().items():
            calls.add_metric([method, status.name], count)
        latency = families.HistogramMetricFamily("rbmlm_call_seconds", "Latency", labels=["method"])
        for method, counts in self._buckets.copy().items():
            buckets = zip(map(floatToGoString, _BUCKETS), itertools.accumulate(counts), strict=True)
            latency.add_metric([method], list(buckets), self._seconds[method])
        hashes = gauge("rbmlm_model_info", "Each model's current hash", labels=["model", "hash"])
        for labels in self._models.hashes().items():
            hashes.add_metric(labels, 1)
        yield from (calls, latency, hashes)
        for name, about, by_model in (
            ("rbmlm_ngrams", "N-grams scored", self.ngrams),
            ("rbmlm_words", "Words read", self.words),
            ("rbmlm_unknown_words", "Words scored as <unk>", self.unknown_words),
            ("rbmlm_reload_failures", "Model files refused", self._models.failures),
        ):
            family = counter(name, about, labels=["model"])
            for model, count in by_model.items():
                family.add_metric([model], count)
            yield family
