"""Tracing takes seconds and is the same for both formats, so tests share it."""

import copy

_GRAPHS = {}


def trace_once(monkeypatch, key, damage=lambda graph: None):
    """`key` names the model. `damage` may change the graph before it is written."""
    from foveal.deploy import graph

    real = getattr(graph.trace, "real", graph.trace)

    def trace(detector):
        if key not in _GRAPHS:
            _GRAPHS[key] = real(detector)
        damage(copied := copy.deepcopy(_GRAPHS[key]))
        return copied

    trace.real = real
    monkeypatch.setattr(graph, "trace", trace)
