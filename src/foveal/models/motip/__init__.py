"""MOTIP (Gao et al., CVPR 2025): tracking as the prediction of identities."""
