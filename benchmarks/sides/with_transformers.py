"""transformers' side of the D-FINE row."""

import torch
import work
from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config


def nano():
    widths = [64, 256, 512, 1024]
    backbone = HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, *widths[:3]],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=widths,
        hidden_sizes=widths,
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[3, 4],
    )
    return DFineConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        num_labels=work.CLASSES,
        num_feature_levels=2,
        feat_strides=[16, 32],
        encoder_in_channels=widths[2:],
        encoder_hidden_dim=128,
        encoder_ffn_dim=512,
        encode_proj_layers=[1],
        hidden_expansion=0.34,
        depth_mult=0.5,
        d_model=128,
        decoder_in_channels=[128, 128],
        decoder_ffn_dim=512,
        decoder_layers=3,
        decoder_n_points=[6, 6],
    )


def dfine_step(job):
    torch.manual_seed(0)
    model = DFineForObjectDetection(nano()).train().to(job.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    pixels, boxes, classes = map(torch.from_numpy, work.random_batch(work.DFINE))
    images = pixels.permute(0, 3, 1, 2).contiguous() / 255

    def step(_):
        objects = zip(boxes.to(job.device), classes.to(job.device), strict=True)
        labels = [{"boxes": own, "class_labels": kinds} for own, kinds in objects]
        model(pixel_values=images.to(job.device), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()

    return {"figure": 1000 * job.mean_seconds(step, warm_up=1)}


if __name__ == "__main__":
    work.serve(dfine_step)
