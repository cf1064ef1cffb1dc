"""Pre-labels for Label Studio, through its protocol for ML back ends."""
