"""D-FINE checkpoints in transformers' layout, of its versions 4 and 5. Reading them needs no transformers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.models.dfine.network import DFINE, DFine
from foveal.models.dfine.settings import HEADS, SIZES, Options
from foveal.models.weights import load_exactly, renamed

MODEL_TYPE = "d_fine"

_FIXED_SETTINGS = {
    "activation_function": "silu",
    "encoder_activation_function": "gelu",
    "decoder_activation_function": "relu",
    "encoder_attention_heads": HEADS,
    "decoder_attention_heads": HEADS,
    "decoder_method": "default",
    "decoder_offset_scale": 0.5,
    "positional_encoding_temperature": 10000,
    "normalize_before": False,
    "layer_norm_eps": 1e-5,
    "batch_norm_eps": 1e-5,
    "eval_idx": -1,
    "up": 0.5,
}
"""Settings that change the outputs without changing any tensor's shape."""

_TO_VERSION_4 = {
    r"\.o_proj\.": ".out_proj.",
    r"\.mlp\.layers\.0\.": ".fc1.",
    r"\.mlp\.layers\.1\.": ".fc2.",
    r"\.encoder\.aifi\.": ".encoder.encoder.",
}

_NATIVE_TO_VERSION_4 = {
    r"^backbone\.(.*)\.conv\.": r"backbone.\1.convolution.",
    r"^backbone\.(.*)\.bn\.": r"backbone.\1.normalization.",
    r"^backbone\.stem": "backbone.model.embedder",
    r"^backbone\.stages": "backbone.model.encoder.stages",
    r"^encoder\.adapter\.projections": "encoder_input_proj",
    r"^projections": "decoder_input_proj",
    r"(input_proj\.\d)\.conv": r"\1.0",
    r"(input_proj\.\d)\.norm": r"\1.1",
    r"^encoder\.context": "encoder.encoder.0.layers.0",
    r"(layers\.\d)\.norm\.": r"\1.final_layer_norm.",
    r"\.attention\.norm": ".self_attn_layer_norm",
    r"\.attention\.output": ".self_attn.out_proj",
    r"\.attention\.([qkv])\w+": r".self_attn.\1_proj",
    r"\.mlp\.layers\.0": ".fc1",
    r"\.mlp\.layers\.1": ".fc2",
    r"\.laterals": ".lateral_convs",
    r"\.shrinkers\.(\d)\.0": r".downsample_convs.\1.conv1",
    r"\.shrinkers\.(\d)\.1": r".downsample_convs.\1.conv2",
    r"\.top_down": ".fpn_blocks",
    r"\.bottom_up": ".pan_blocks",
    r"\.first\.leave": ".conv2",
    r"\.second\.leave": ".conv3",
    r"\.first": ".csp_rep1",
    r"\.second": ".csp_rep2",
    r"(csp_rep\d)\.blocks": r"\1.bottlenecks",
    r"\.(mix|enter|square)\.": ".conv1.",
    r"\.(bypass|point)\.": ".conv2.",
    r"\.merge": ".conv4",
    r"^proposer\.embed": "enc_output",
    r"^proposer\.class_head": "enc_score_head",
    r"^proposer\.box_head": "enc_bbox_head",
    r"^denoiser\.classes": "denoising_class_embed",
    r"\.position": ".query_pos_head",
    r"\.sampler\.offsets": ".encoder_attn.sampling_offsets",
    r"\.sampler\.weights": ".encoder_attn.attention_weights",
    r"\.gate\.": ".gateway.gate.",
    r"\.gate_norm": ".gateway.norm",
    r"\.base_head": ".pre_bbox_head",
    r"\.edge_heads": ".bbox_embed",
    r"\.class_heads": ".class_embed",
    r"\.quality_heads\.(\d)": r".lqe_layers.\1.reg_conf",
    r"^": "model.",
}

_STEM = "model.backbone.model.embedder.stem4.convolution.weight"
_STEM_WIDTHS = {"hgnetv2_b0": 16, "hgnetv2_b2": 32, "hgnetv2_b4": 48, "hgnetv2_b5": 64}
_SPREAD = "model.decoder.reg_scale"
_NOISE_CLASSES = "model.denoising_class_embed.weight"
_HEAD_ALIAS = re.compile(r"(class|bbox)_embed\.")
"""The decoder's heads also go by names at the top level, and a file may hold them under either."""
_REDUNDANT = re.compile(rf"^{_HEAD_ALIAS.pattern}|\.(num_points_scale|up|reg_scale|anchors|valid_mask)$")
_OTHER_TOOLS = "Foveal reads D-FINE's five published sizes; run this one with transformers."


def import_checkpoint(
    config: Mapping[str, Any], tensors: Mapping[str, Tensor], class_count: int, file: Path
) -> tuple[DFine, Architecture]:
    """The native network that a `config.json` and the tensors of `file` describe."""
    tensors = {renamed(name, _TO_VERSION_4): tensor for name, tensor in tensors.items()}
    size = _size_of(config, tensors, file)
    # The tensor outranks the setting: the conversion of the largest size changed only the tensor.
    spread = abs(float(tensors[_SPREAD] if _SPREAD in tensors else config.get("reg_scale", 4.0)))
    options = Options(
        queries=config.get("num_queries", 300),
        denoising=config.get("num_denoising", 100),
        spread=None if spread == SIZES[size].spread else spread,
    )
    architecture = Architecture(f"{DFINE.name}-{size}", options=msgspec.to_builtins(options))
    detector = DFINE.build(architecture, class_count, None)
    assert isinstance(detector, DFine)
    names = {name: renamed(name, _NATIVE_TO_VERSION_4) for name in detector.state_dict()}
    needed = {name: tensor for name, tensor in tensors.items() if not _REDUNDANT.search(name)}
    needed = {f"model.decoder.{name}": tensor for name, tensor in tensors.items() if _HEAD_ALIAS.match(name)} | needed
    if not options.denoising:
        needed[_NOISE_CLASSES] = detector.denoiser.classes.weight
    elif _NOISE_CLASSES in needed:
        needed[_NOISE_CLASSES] = needed[_NOISE_CLASSES][:-1]  # Less the row for padding.
    load_exactly(detector, needed, file, names)
    return detector, architecture


def _size_of(config: Mapping[str, Any], tensors: Mapping[str, Tensor], file: Path) -> str:
    for setting, value in _FIXED_SETTINGS.items():
        if config.get(setting, value) != value:
            raise InputError(f"is a D-FINE whose {setting} is {config[setting]!r}, not {value!r}", _OTHER_TOOLS, file)
    shape = len(tensors.get(_STEM, ())), config.get("d_model", 256), config.get("encode_proj_layers", [2])
    for name, size in SIZES.items():
        same_points = config.get("decoder_n_points") == list(size.points)
        if same_points and shape == (_STEM_WIDTHS[size.backbone], size.decoder_width, [len(size.strides) - 1]):
            return name
    raise InputError("is a D-FINE of an unknown size", _OTHER_TOOLS, file)
