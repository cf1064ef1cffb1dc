"""What a server counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """No label takes its value from a request, so their number is bounded."""

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("foveal_requests", "Requests answered.", ["route", "status"], registry=own)
        self.seconds = Histogram("foveal_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=own)
        self.queued = Gauge("foveal_queued_requests", "Requests that hold a place in the queue.", registry=own)
        self.batches = Histogram(
            "foveal_batch_images", "Images in a batch.", buckets=(1, 2, 4, 8, 16, 32), registry=own
        )
        self.objects = Counter("foveal_objects", "Objects reported.", ["class"], registry=own)

    def text(self) -> bytes:
        return generate_latest(self._registry)
