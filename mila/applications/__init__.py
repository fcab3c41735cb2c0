"""Pretrained models: Keras's for images, and Hugging Face checkpoints for texts, images and speech."""

from mila import registry
from mila.applications.hub.loading import from_pretrained
from mila.applications.images import catalog as _catalog
from mila.applications.images import namespaces as _namespaces
from mila.applications.images.catalog import *  # noqa: F403
from mila.applications.images.namespaces import *  # noqa: F403
from mila.applications.models.decoder import PretrainedDecoder
from mila.applications.models.encoder import PretrainedEncoder
from mila.applications.models.named import GPT2, Llama
from mila.applications.models.seq2seq import T5
from mila.applications.models.vision import PretrainedResNet, PretrainedViT
from mila.applications.models.whisper import Whisper

_MODELS = GPT2, Llama, PretrainedDecoder, PretrainedEncoder, PretrainedResNet, PretrainedViT, T5, Whisper

__all__ = [
    "GPT2",
    "T5",
    "Llama",
    "PretrainedDecoder",
    "PretrainedEncoder",
    "PretrainedResNet",
    "PretrainedViT",
    "Whisper",
    "from_pretrained",
]
__all__ += _catalog.__all__ + _namespaces.__all__

registry.register_builtins("applications", {model.__name__: model for model in _MODELS})
