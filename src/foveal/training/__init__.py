"""From a user's options to a finished run: the planner, the recipes and the detection task."""
