"""transformers' D-FINE in the five published sizes."""

import torch
from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

# Stem, layers in a block, then each stage's middle width, output width and blocks.
B0 = (16, 16), 3, (16, 32, 64, 128), (64, 256, 512, 1024), (1, 1, 2, 1)
B2 = (24, 32), 4, (32, 64, 128, 256), (96, 384, 768, 1536), (1, 1, 3, 1)
B4 = (32, 48), 6, (48, 96, 192, 384), (128, 512, 1024, 2048), (1, 1, 3, 1)
B5 = (32, 64), 6, (64, 128, 256, 512), (128, 512, 1024, 2048), (1, 2, 5, 2)
NANO = {
    "encoder_hidden_dim": 128,
    "encoder_ffn_dim": 512,
    "d_model": 128,
    "decoder_ffn_dim": 512,
    "feat_strides": [16, 32],
    "encode_proj_layers": [1],
    "decoder_n_points": [6, 6],
}
SIZES = {
    "n": (B0, {"decoder_layers": 3, "hidden_expansion": 0.34, "depth_mult": 0.5, **NANO}),
    "s": (B0, {"decoder_layers": 3, "hidden_expansion": 0.5, "depth_mult": 0.34}),
    "m": (B2, {"decoder_layers": 4, "depth_mult": 0.67}),
    "l": (B4, {}),
    "x": (B5, {"encoder_hidden_dim": 384, "encoder_ffn_dim": 2048, "reg_scale": 8.0}),
}


def oracle_config(size, **changes):
    (stem, layers, middles, widths, blocks), settings = SIZES[size]
    settings = {"decoder_n_points": [3, 6, 3], "encoder_hidden_dim": 256, **settings, **changes}
    levels = len(settings["decoder_n_points"])
    backbone = HGNetV2Config(
        stem_channels=[3, *stem],
        stage_in_channels=[stem[1], *widths[:3]],
        stage_mid_channels=middles,
        stage_out_channels=widths,
        hidden_sizes=widths,
        stage_num_blocks=blocks,
        stage_numb_of_layers=[layers] * 4,
        use_learnable_affine_block=size in "nsm",
        out_indices=[2, 3, 4][-levels:],
    )
    return DFineConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[-levels:],
        decoder_in_channels=[settings["encoder_hidden_dim"]] * levels,
        num_feature_levels=levels,
        **settings,
    )


def random_oracle(size, **changes):
    """With no layer at zero, no norm at rest and no head shared between layers, any of which would hide errors."""
    torch.manual_seed(0)
    config = oracle_config(size, **{"num_labels": 5, "num_queries": 20, "tie_word_embeddings": False, **changes})
    return randomised(DFineForObjectDetection(config))


@torch.no_grad()
def randomised(model):
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(("reg_scale", ".up", "points_scale")):
            continue
        if tensor.ndim > 1:
            # Enough gain that the image still matters after the deepest backbone.
            tensor.uniform_(-1, 1).mul_(((4 if "backbone" in name else 3) / tensor[0].numel()) ** 0.5)
        elif name.endswith(("running_var", "weight", "scale")):
            tensor.uniform_(0.8, 1.3)
        else:
            tensor.uniform_(-0.3, 0.3)
    return model.eval()
