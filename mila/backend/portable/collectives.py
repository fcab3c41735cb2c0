"""What the collectives of all devices have in common."""

from collections.abc import Sequence

from mila.backend.core import Buffer, DeviceContext, Spec, StridedCopy


def move(context: DeviceContext, targets: Sequence[Buffer], sources: Sequence[Buffer]) -> None:
    """Copies each source that is not already in its target's memory."""
    pairs = [(to, origin) for to, origin in zip(targets, sources, strict=True) if to.address != origin.address]
    context.copy_strided([StridedCopy((to.size,), to, 0, (1,), origin, 0, (1,)) for to, origin in pairs])


def parts_of(message: Buffer, tensors: Sequence[Spec]) -> list[Buffer]:
    """The place of each tensor in one message that holds them end to end."""
    parts, offset = [], 0
    for tensor in tensors:
        parts.append(message.view(tensor, offset))
        offset += tensor.nbytes
    return parts
