"""What all devices have in common: buffers, contexts, contracts and operations. It knows no device."""

from mila.backend.core.buffer import ALIGNMENT, Buffer, Spec, ceil_div, round_up
from mila.backend.core.context import DeviceContext
from mila.backend.core.operation import Operation, Range, register
from mila.backend.core.recording import Recording
from mila.backend.core.strides import Ints, SliceCopy, StridedCopy
