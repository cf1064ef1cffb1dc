"""The commands as Python functions: the only place that wires parts together."""
