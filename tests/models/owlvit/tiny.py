"""A small OWL-ViT with random weights, saved by transformers as Google's is, in place of the download."""

import json

import timm
import torch
from tokenizers.pre_tokenizers import ByteLevel

from foveal.models.owlvit import network, published
from foveal.models.owlvit.encoders import Dimensions

_MERGES = ["o f</w>", "p h", "ph o", "t o</w>", "c a", "ca t</w>"]
_LETTERS = sorted(ByteLevel.alphabet())
_WORDS = [*_LETTERS, *(f"{letter}</w>" for letter in _LETTERS), *(merge.replace(" ", "") for merge in _MERGES)]
VOCABULARY = {word: index for index, word in enumerate([*_WORDS, "<|startoftext|>", "<|endoftext|>"])}
DIMENSIONS = Dimensions(image_width=64, text_width=32, head_width=16, depth=2, vocabulary=len(VOCABULARY))


def shrink(patch):
    patch.setattr(network, "DIMENSIONS", DIMENSIONS)
    patch.setattr(network, "DETAIL", "test_resnet")


def publish(patch, folder):
    """Returns transformers' own model."""
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    def tower(width, **more):
        return {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 16} | more

    text = tower(32, num_hidden_layers=2, vocab_size=len(VOCABULARY), bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    config = OwlViTConfig(text_config=text, vision_config=tower(64, num_hidden_layers=2), projection_dim=32)
    oracle = OwlViTForObjectDetection(config).eval()
    for parameter in oracle.parameters():
        parameter.data.normal_(float(parameter.ndim == 1 and bool((parameter == 1).all())), 0.1)
    oracle.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(VOCABULARY))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *_MERGES]))

    shrink(patch)
    create = timm.create_model
    patch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
    patch.setattr(published, "hf_hub_download", lambda _, name: str(folder / name))
    return oracle
