"""A small SAM 2 with random weights, saved by transformers, in place of the download."""

import torch

from foveal.models import sam

SIDE = 128


def publish(patch, folder):
    """Returns transformers' own model."""
    from transformers import Sam2Config, Sam2Model

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "image_size": [SIDE, SIDE],
        "blocks_per_stage": [1, 1, 1, 1],
        "embed_dim_per_stage": [8, 16, 32, 64],
        "global_attention_blocks": [],
    }
    vision = {
        "backbone_config": backbone,
        "backbone_channel_list": [64, 32, 16, 8],
        "backbone_feature_sizes": [[SIDE // stride] * 2 for stride in (4, 8, 16)],
        "fpn_hidden_size": 32,
    }
    decoder = {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 16}
    prompts = {"hidden_size": 32, "image_size": SIDE}
    torch.manual_seed(0)
    oracle = Sam2Model(Sam2Config(vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=decoder))
    for parameter in oracle.parameters():
        parameter.data.normal_(0, 0.3)
    oracle.save_pretrained(folder)
    patch.setattr(sam, "hf_hub_download", lambda _, name: str(folder / name))
    return oracle.eval()
