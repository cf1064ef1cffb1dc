"""What bounds the selection of an image's objects where the threshold is too low to, as in scoring."""

CANDIDATES_PER_OBJECT = 10
"""Under a limit, the (point, class) pairs that enter NMS, whose cost grows with the square of their number."""
LOW_CONFIDENCE, THINNING = 0.05, 3
"""For a costly head: past a third of the limit, low-confidence objects are left out."""
