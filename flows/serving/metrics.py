"""A replica's Prometheus figures, and all replicas' as one page."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from flows.serving.catalog import Catalog
from flows.serving.engine_link import EngineLink

_WINDOW_SECONDS = 10
_BUCKETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60, 300)


class Metrics:
    """Labels hold only the names of served models, never what a client sent."""

    def __init__(self, catalog: Catalog, link: EngineLink) -> None:
        self._catalog, self._link, self._registry = catalog, link, CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"card_{name}", meaning, ["model", *labels], registry=self._registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"card_{name}_seconds", meaning, ["model"], registry=self._registry, buckets=_BUCKETS)

        self._requests = counter("requests", "Completion requests that have ended", "status")
        self._prompt_tokens = counter("prompt_tokens", "Tokens read")
        self._tokens = counter("generated_tokens", "Tokens made")
        self._forwards = counter("forwards", "Forward passes, counted for each choice that was in them")
        self._first_token = histogram("time_to_first_token", "From a request's arrival to its first token")
        self._duration = histogram("request", "From arrival to the end, of requests that succeeded")
        # When, for which model, tokens, forwards.
        self._recent: deque[tuple[float, str, int, int]] = deque()

    def began(self, model: str, prompt_tokens: int, seconds: float) -> None:
        self._prompt_tokens.labels(model).inc(prompt_tokens)
        self._first_token.labels(model).observe(seconds)

    def made(self, model: str, tokens: int, forwards: int) -> None:
        self._tokens.labels(model).inc(tokens)
        self._forwards.labels(model).inc(forwards)
        self._recent.append((monotonic(), model, tokens, forwards))
        self._forget()

    def answered(self, model: str, status: int, seconds: float) -> None:
        self._requests.labels(model, status).inc()
        if status == 200:
            self._duration.labels(model).observe(seconds)

    def families(self) -> list[Metric]:
        return [*self._registry.collect(), *self._of_engine(), *self._of_models()]

    def _forget(self) -> None:
        while self._recent and self._recent[0][0] < monotonic() - _WINDOW_SECONDS:
            self._recent.popleft()

    def _of_engine(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("card_running", "Choices in the batch", self._link.running)
        yield GaugeMetricFamily("card_queue", "Choices that wait for a place in the batch", self._link.waiting)
        yield CounterMetricFamily("card_engine_restarts", "After a stall or a death", self._link.restarts)

    def _of_models(self) -> list[GaugeMetricFamily]:
        self._forget()
        window = f"Over the last {_WINDOW_SECONDS} seconds"
        rate = GaugeMetricFamily("card_tokens_per_second", window, labels=["model"])
        parallel = GaugeMetricFamily("card_tokens_per_forward", window, labels=["model"])
        failed = GaugeMetricFamily(
            "card_model_load_failed", "1 while its alias's model does not load", labels=["model"]
        )
        info = GaugeMetricFamily("card_model_info", "What is served", labels=["model", "fingerprint"])
        for name, version in self._catalog.versions.items():
            own = [entry for entry in self._recent if entry[1] == name]
            tokens, forwards = sum(entry[2] for entry in own), sum(entry[3] for entry in own)
            rate.add_metric([name], tokens / _WINDOW_SECONDS)
            parallel.add_metric([name], tokens / forwards if forwards else float("nan"))
            failed.add_metric([name], name in self._catalog.failures)
            info.add_metric([name, version.fingerprint(version.settings({}))], 1)
        return [rate, parallel, failed, info]


class _Replicas(Collector):
    def __init__(self, families: Mapping[str, Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        whole: dict[str, Metric] = {}
        for replica, families in self._families.items():
            for family in families:
                whole.setdefault(family.name, Metric(family.name, family.documentation, family.type)).samples += [
                    sample._replace(labels=sample.labels | {"replica": replica})
                    for sample in family.samples
                    if not sample.name.endswith("_created")
                ]
        return whole.values()


def page(families: Mapping[str, Iterable[Metric]]) -> bytes:
    """`families` by replica. Each keeps series of its own, so a counter never falls when a replica goes."""
    return generate_latest(_Replicas(families))
