"""The numbers by which objects are selected from candidates, in PyTorch, in ONNX and in NumPy alike."""

CANDIDATES_PER_OBJECT = 10
"""Under a limit, the (point, class) pairs that enter NMS, whose cost grows with the square of their number."""
LOW_CONFIDENCE, THINNING = 0.05, 3
"""For a costly head: past a third of the limit, low-confidence objects are left out."""
ROTATED_MAX_IOU, ROTATED_RIVALS = 0.4, 8
"""A rotated box is dropped past this IoU with any of so many nearest, more confident boxes of its class."""
