"""Google's checkpoint: its weights, and what its text encoder makes of class names."""

import re
from collections.abc import Mapping, Sequence

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn

from foveal.core.card import Origin
from foveal.models.download import downloading
from foveal.models.owlvit.encoders import CONTEXT, Dimensions, TextEncoder
from foveal.models.weights import renamed

ORIGIN = Origin("google/owlvit-base-patch32", "apache-2.0", "CLIP's captioned images, Objects365 and Visual Genome")
_MEGABYTES = 613
_PROMPT = "a photo of a {}"
_RENAMES = {
    r"^owlvit\.vision_model\.|^(?=layer_norm)": "image.",
    r"^owlvit\.text_model\.|^owlvit\.(?=text_projection)": "text.",
    r"embeddings\.|encoder\.|self_attn\.|mlp\.": "",
    r"layer_norm(\d)": r"norm\1",
    r"(position_embedding|token_embedding)\.weight": r"\1",
}


class Checkpoint:
    def __init__(self, remedy: str) -> None:
        with downloading(ORIGIN.source, remedy, ("model.safetensors", _MEGABYTES)):
            names = "model.safetensors", "vocab.json", "merges.txt"
            weights, vocabulary, merges = (hf_hub_download(ORIGIN.source, name) for name in names)
        self._tensors = {renamed(name, _RENAMES): tensor for name, tensor in load_file(weights).items()}
        self._tokenizer = _tokenizer(vocabulary, merges)

    def fill(self, parts: Mapping[str, nn.Module]) -> None:
        """Each module takes the tensors under its name."""
        for prefix, module in parts.items():
            module.load_state_dict({name: self._tensors[f"{prefix}.{name}"] for name in module.state_dict()})

    @torch.no_grad()
    def queries(self, names: Sequence[str], dimensions: Dimensions) -> Tensor:
        """(K, C) a unit vector for each class."""
        with torch.device("meta"):
            encoder = TextEncoder(dimensions)
        encoder.load_state_dict({name: self._tensors[f"text.{name}"] for name in encoder.state_dict()}, assign=True)
        texts = [torch.tensor(self.token_ids(_PROMPT.format(as_words(name)))) for name in names]
        queries: Tensor = encoder(nn.utils.rnn.pad_sequence(texts, batch_first=True))
        return queries

    def token_ids(self, text: str) -> list[int]:
        end = self._tokenizer.get_vocab_size() - 1
        return [end - 1, *self._tokenizer.encode(text).ids[: CONTEXT - 2], end]


def as_words(name: str) -> str:
    """`OtherVehicle` and `no_helmet` as they would be written. A name that says nothing becomes "object"."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    says_nothing = all(len(word) == 1 or word in ("class", "cls", "label", "category", "type", "id") for word in words)
    return "object" if says_nothing else " ".join(words)


def _tokenizer(vocabulary: str, merges: str) -> Tokenizer:
    """CLIP's byte-pair encoding."""
    tokenizer = Tokenizer(models.BPE.from_file(vocabulary, merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(r"\p{L}+"), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    return tokenizer
