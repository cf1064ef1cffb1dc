"""D-FINE (Peng et al., 2024): a real-time DETR that refines a distribution over each edge of a box."""
