"""Ready-made language models, which load pretrained weights and generate text."""

from mila import registry
from mila.applications.gpt2 import GPT2
from mila.applications.images import catalog as _catalog
from mila.applications.images import namespaces as _namespaces
from mila.applications.images.catalog import *  # noqa: F403
from mila.applications.images.namespaces import *  # noqa: F403
from mila.applications.llama import Llama

__all__ = ["GPT2", "Llama"]
__all__ += _catalog.__all__ + _namespaces.__all__

registry.register_builtins("applications", {"GPT2": GPT2, "Llama": Llama})
