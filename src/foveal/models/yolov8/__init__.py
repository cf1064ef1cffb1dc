"""A detector of YOLOv8's design (Jocher et al., 2023), trained by the methods of the TOOD and GFL papers."""
