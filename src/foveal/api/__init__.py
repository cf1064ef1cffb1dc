"""The commands as Python functions. Each checks its options and hands them to a feature."""
