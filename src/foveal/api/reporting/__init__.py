"""Gathers what a run's report shows: from its folder, or from the trainer that has just finished it."""
