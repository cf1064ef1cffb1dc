"""YOLOX, from Ge et al., "YOLOX: Exceeding YOLO Series in 2021"."""
