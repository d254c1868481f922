"""Metrics in Prometheus's text format."""

from tinylog_raft.broker.metric_families import Family

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(families: list[Family], with_process: bool) -> bytes:
    """Render the metrics. This reads none of the node's state, so it can run on a thread."""
    # This is imported late, so that a node that is never scraped saves the time and memory.
    from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

    class Collected:
        def collect(self) -> list[Metric]:
            metrics = []
            for family in families:
                metrics.append(metric := Metric(f"tinylog_{family.name}", family.help, family.kind))
                for suffix, labels, value in family.samples:
                    metric.add_sample(metric.name + suffix, labels, value)
            return metrics

    registry = CollectorRegistry()
    registry.register(Collected())
    if with_process:
        ProcessCollector(registry=registry)
    return generate_latest(registry)
