"""The quick family: a light head on a pretrained backbone."""
