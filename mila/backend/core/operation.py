"""The base class of all devices' operations, and their registry."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from mila import dtypes
from mila.backend.core.buffer import Buffer, Spec
from mila.backend.core.context import DeviceContext
from mila.backend.core.contract import CONTRACTS, Contract
from mila.backend.core.faults import Fault

Context = TypeVar("Context", bound=DeviceContext)
Class = TypeVar("Class", bound="type[Operation[Any]]")

_registry: defaultdict[str, dict[str, "type[Operation[Any]]"]] = defaultdict(dict)


class Range(NamedTuple):
    """The limit of an index, and the fault that a kernel reports for one outside it."""

    limit: int
    fault: Any
    code: int


class Operation(Generic[Context]):
    """The kernels of one operation type on one device. The type's `Contract` says what it takes and gives.

    - `build(*inputs, **settings)` takes a `Spec` for each input, picks kernels, and declares scratch and saved state.
    - `bind(parameters, gradients)` attaches the buffers of the inputs that are parameters.
    - `forward(*outputs, *other_inputs)` enqueues the work.
    - `backward(*input_gradients, *output_gradients, *reads)` does likewise. A gradient that is not wanted is None.

    Neither waits nor reads back, and both are called while holding `context.lock`. In a program the memory plan places
    scratch and saved state; outside one, the first call allocates them.
    """

    type: ClassVar[str]
    device: ClassVar[str]
    name: ClassVar[str]
    build: Callable[..., None]
    forward: Callable[..., None]
    backward: Callable[..., None]

    def __init__(self, context: Context, *, training: bool = False, owner: str | None = None) -> None:
        found = getattr(context, "device", None)
        if found != self.device:
            raise ValueError(f"{self.name} needs a context of device '{self.device}', but got {context!r}.")
        self.context = context
        self.training = training
        self.owner = owner or self.type
        self.built = False
        self.dtype = "float32"
        self.saved_state: list[Buffer] = []
        self.scratch_space: list[Buffer] = []
        self.parameters: Sequence[Any] = ()
        self.gradients: Sequence[Any] = ()
        self._parameter_specs: Sequence[Spec | None] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for method, checked in (("build", _checked_build), ("forward", _checked_run), ("backward", _checked_run)):
            if method in vars(cls):
                setattr(cls, method, checked(vars(cls)[method]))

    @classmethod
    def supports(cls, context: Context, *inputs: Any, **settings: Any) -> bool:
        """Whether these kernels take such inputs. Where they do not, the op's composite body runs."""
        return True

    @classmethod
    def absorbs(cls, extra: str, context: Context, *inputs: Any, **settings: Any) -> bool:
        """Whether a `"bias"`, a `"relu"` or an input gradient's `"addend"` costs it no pass of its own.

        Where it does, a program leaves that work to a region, which may do more on the way.
        """
        return True

    @property
    def contract(self) -> Contract:
        return CONTRACTS[self.type]

    @property
    def state_bytes(self) -> int:
        """The saved state and scratch that it needs beside its inputs and outputs."""
        return sum(buffer.nbytes for buffer in (*self.saved_state, *self.scratch_space))

    def saved(self, shape: tuple[int, ...], dtype: str = "float32") -> Buffer | None:
        """Declares memory that lasts from `forward` to `backward`. In evaluation there is none."""
        if not self.training:
            return None
        self.saved_state.append(Buffer(shape, dtype, self.context))
        return self.saved_state[-1]

    def scratch(self, shape: tuple[int, ...], dtype: str = "float32") -> Buffer:
        """Declares memory that lasts for one call. It has an address only during that call."""
        self.scratch_space.append(Buffer(shape, dtype, self.context))
        return self.scratch_space[-1]

    def range_of(self, what: str, limit: int, advice: str) -> Range:
        message = f"{self.owner} expected {what} in the range [0, {limit}), but got <value>. {advice}"
        return Range(limit, self.context.fault, self.context.fault_code(Fault(message.strip())))

    def bind(
        self,
        parameters: Sequence[Buffer | None],
        gradients: Sequence[Buffer | None] | None = None,
        *,
        accumulate: bool = False,
    ) -> None:
        """Attaches buffers without owning them. With `accumulate`, `backward` adds to the gradients."""
        _require_built(self, "bind")
        names = self.contract.parameters
        gradients = [None] * len(names) if gradients is None else gradients
        if len(parameters) != len(names) or len(gradients) != len(names):
            raise ValueError(f"{self.name} binds {len(names)} parameters {names}, but got {len(parameters)}.")
        for name, spec, parameter, gradient in zip(names, self._parameter_specs, parameters, gradients, strict=True):
            self._check_buffer(name, parameter, spec)
            if gradient is not None:
                wide = spec and Spec(spec.shape, dtypes.accumulator(spec.dtype))
                self._check_buffer(f"the gradient of {name}", gradient, wide)
        self.parameters = tuple(parameters)
        self.gradients = tuple(g.adding(g) if g is not None and accumulate else g for g in gradients)

    def unbind_gradients(self) -> None:
        """After this, `backward` skips the parameters' gradients."""
        self.gradients = (None,) * len(self.parameters)

    def place_saved(self, memory: Sequence[Buffer]) -> None:
        """Puts the saved state where another instance, built alike, can find it."""
        for buffer, place in zip(self.saved_state, memory, strict=True):
            buffer.place(place)

    def release(self) -> None:
        """Lets go of all memory, bound or private, and stays built."""
        self.parameters = self.gradients = ()
        for buffer in (*self.saved_state, *self.scratch_space):
            buffer.address, buffer.owner = 0, None

    def _check_buffer(self, name: str, buffer: Buffer | None, spec: Spec | None) -> None:
        expected = spec and (spec.shape, spec.dtype, self.context)
        if expected != (buffer and (buffer.shape, buffer.dtype, buffer.context)):
            got = f"{buffer} on {buffer.context.name}" if buffer else "no buffer"
            raise ValueError(f"{self.name} was built for {name} as {spec} on {self.context.name}, but got {got}.")

    def __repr__(self) -> str:
        return f"<Operation {self.name} {self.dtype}>"


def _require_built(operation: Operation[Any], method: str) -> None:
    if not operation.built:
        raise RuntimeError(f"{operation.name} is not built. Call `build` before `{method}`.")


def _checked_build(build: Callable[..., None]) -> Callable[..., None]:
    @wraps(build)
    def checked(self: Operation[Any], *inputs: Spec | None, **settings: Any) -> None:
        result = self.contract.infer(*inputs, **settings)
        first_output = result[:1] if isinstance(result, tuple) else [result]
        present = [spec for spec in (*inputs, *first_output) if spec is not None]
        floats = next((spec.dtype for spec in present if dtypes.is_float(spec.dtype)), None)
        self.dtype = floats or (present[-1].dtype if present else self.dtype)
        self.context.require(self.dtype)
        parameters = inputs[len(inputs) - len(self.contract.parameters) :]
        self._parameter_specs = [spec and Spec(spec.shape, spec.dtype) for spec in parameters]
        self.saved_state, self.scratch_space = [], []
        build(self, *inputs, **settings)
        self.built = True

    return checked


def _checked_run(run: Callable[..., None]) -> Callable[..., None]:
    @wraps(run)
    def checked(self: Operation[Any], *buffers: Buffer | None) -> None:
        _require_built(self, run.__name__)
        if len(self.parameters) != len(self._parameter_specs):
            raise RuntimeError(f"{self.name} has no parameters. Call `bind` before `{run.__name__}`.")
        if run.__name__ == "backward" and not self.training:
            raise RuntimeError(f"{self.name} saved nothing for `backward`. Create it with `training=True`.")
        for buffer in (*self.saved_state, *self.scratch_space):
            if buffer.owner is None:
                buffer.place(self.context.allocate(buffer))
        run(self, *buffers)

    return checked


def register(type_: str, device: str) -> Callable[[Class], Class]:
    """Makes the decorated class the operation of this type on this device."""

    def add(cls: Class) -> Class:
        assert type_ not in _registry[device]
        cls.type, cls.device, cls.name = type_, device, f"{device}.{type_}"
        _registry[device][type_] = cls
        return cls

    return add


def operations_of(device: str) -> Mapping[str, "type[Operation[Any]]"]:
    """The registered classes by type. The policy registers a device's when it opens that device."""
    return _registry[device]
