"""Ready-made language models, which load pretrained weights and generate text."""

from mila import registry
from mila.applications.gpt2 import GPT2
from mila.applications.llama import Llama

__all__ = ["GPT2", "Llama"]

registry.register_builtins("applications", {"GPT2": GPT2, "Llama": Llama})
