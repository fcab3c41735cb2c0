"""When the rules by which ranks pool a step's changes must be found again."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeGuard

from mila import naming
from mila.backend.core import DeviceContext
from mila.backend.policy import device
from mila.graph import Variable
from mila.graph.sharing import Share
from mila.layers.tracking import layers_from
from mila.training import separability
from mila.training.pooling import Rule

if TYPE_CHECKING:
    from mila.training.trainer import Trainer


class Rules:
    """The rules of one step. Those of a program hold as long as it does, and those of an eager step for good."""

    def __init__(
        self,
        model: "Trainer",
        method: str,
        context: DeviceContext,
        step: separability.Step,
        on_change: Callable[[], None],
    ) -> None:
        self._model, self._method, self._step, self._context = model, method, step, context
        self._on_change = on_change
        self.by_variable: dict[Variable, Rule] = {}
        self.hold: Callable[[], bool] = lambda: False
        """Tells whether `by_variable` is still right."""
        self._has_run_eagerly = False

    def are_due(self, share: Share | None) -> TypeGuard[Share]:
        return share is not None and share.ranks > 1 and not self.hold()

    def find(self, specs: Any, share: Share) -> None:
        """Refuses a step that ranks cannot share."""
        owner = f"The `{self._method}` of {naming.owner(self._model)}"
        with self._context.lock, device(self._context.name):
            found = separability.rules_for(self._rehearse, specs, share, owner)
        if found != self.by_variable:
            self.by_variable = found
            self._on_change()

    def before_eager_step(self, specs: Any, share: Share | None, is_builtin: bool) -> None:
        """What a rehearsal built would be undone, so it waits until a step has built the layers."""
        if self.are_due(share) and (self._has_run_eagerly or is_builtin or self._is_all_built()):
            self.find(specs, share)
            self.hold = lambda: True
        self._has_run_eagerly = True

    def _is_all_built(self) -> bool:
        return all(layer.built for layer in layers_from(self._model)[1:])

    def _rehearse(self, data: Any) -> Any:
        with separability.leaving_no_trace(self._model) if self._model.run_eagerly else nullcontext():
            return self._step(data)
