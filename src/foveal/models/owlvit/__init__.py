"""OWL-ViT (Minderer et al., "Simple Open-Vocabulary Object Detection with Vision Transformers", 2022)."""
