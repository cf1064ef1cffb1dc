"""RTMDet, from Lyu et al., "RTMDet: An Empirical Study of Designing Real-Time Object Detectors" (2022)."""
