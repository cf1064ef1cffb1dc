"""Tiny transformers detectors with random weights, saved as the hub's are."""

import torch
import transformers as tf

from tests.models.dfine.oracle import randomised

LABELS = {0: "N/A", 1: "red", 2: "N/A", 3: "green"}
WITHIN = {"shortest_edge": 64, "longest_edge": 112}
_COMMON = {
    "decoder_layers": 2,
    "encoder_layers": 1,
    "decoder_ffn_dim": 64,
    "encoder_ffn_dim": 64,
    "decoder_attention_heads": 4,
    "encoder_attention_heads": 4,
    "num_queries": 10,
    "dropout": 0.0,
}


def _resnet(config=tf.ResNetConfig):
    return config(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_indices=[2, 3, 4])


def _detr(config, **settings):
    return config(**{"backbone_config": _resnet(), "hidden_size": 32, **_COMMON, **settings})


def _rt_detr(config):
    widths = {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 16, 32], "decoder_in_channels": [32] * 3}
    return _detr(config, backbone_config=_resnet(tf.RTDetrResNetConfig), anchor_image_size=[64, 64], **widths)


def _yolos():
    widths = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    return tf.YolosConfig(num_hidden_layers=2, num_detection_tokens=10, image_size=[64, 96], **widths)


MODELS = {
    "detr": (lambda: _detr(tf.DetrConfig), "Detr"),
    "detr on timm": (lambda: _detr(tf.DetrConfig, backbone_config=None, backbone="test_resnet"), "Detr"),
    "table": (lambda: _detr(tf.TableTransformerConfig), "Detr"),
    "conditional": (lambda: _detr(tf.ConditionalDetrConfig, auxiliary_loss=True), "ConditionalDetr"),
    "dab": (lambda: _detr(tf.DabDetrConfig), "ConditionalDetr"),
    "deformable": (lambda: _detr(tf.DeformableDetrConfig, hidden_size=64), "DeformableDetr"),
    "refining": (lambda: _detr(tf.DeformableDetrConfig, hidden_size=64, with_box_refine=True), "DeformableDetr"),
    "rt_detr": (lambda: _rt_detr(tf.RTDetrConfig), "RTDetr"),
    "rt_detr_v2": (lambda: _rt_detr(tf.RTDetrV2Config), "RTDetr"),
    "yolos": (_yolos, "Yolos"),
}


def save_tiny(name, folder, randomise=True):
    """The model and its image processor."""
    torch.manual_seed(0)
    configure, processor = MODELS[name]
    config = configure()
    config.id2label = LABELS
    model = tf.AutoModelForObjectDetection.from_config(config)
    if name == "refining":
        # The published one has a class head for each layer.
        model.class_embed[1] = torch.nn.Linear(64, len(LABELS))
    if randomise:
        randomised(model)
    if name.startswith("rt_detr"):
        # Placeholders are left out, so they must not decide which cells become queries: in a trained model they cannot.
        model.model.enc_score_head.bias.data[[0, 2]] = -20
    size = {"height": 64, "width": 64} if processor == "RTDetr" else WITHIN
    processor = getattr(tf, f"{processor}ImageProcessorPil")(size=size)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor
