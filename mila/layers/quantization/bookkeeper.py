"""Gives a layer's kernel or table a ledger, with which products with it are in 8-bit floats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mila.dtype_policies import DTypePolicy, QuantizedFloat8DTypePolicy
from mila.graph import Variable
from mila.graph.float8.ledger import OPERANDS, Account, Ledger
from mila.interrupts import uninterrupted
from mila.layers.lora.adapter import Adapter
from mila.layers.weights import path_beside, place
from mila.quantizers.configs import Float8QuantizationConfig

if TYPE_CHECKING:
    from mila.layers.quantization.quantizable import Quantizable


class _Entry(Variable):
    """A weight of a ledger, which `count_params` leaves out."""

    parameter_count = 0


class Bookkeeper:
    """Like an `Adapter`, it keeps nothing itself. A table gets no weights and no policy, which Keras could not read."""

    def __init__(self, layer: Quantizable) -> None:
        self.layer, self._adapter = layer, Adapter(layer)

    @property
    def ledger(self) -> Ledger | None:
        ledger: Ledger | None = getattr(vars(self.layer).get(self.layer.mila_matrix), "ledger", None)
        return ledger

    def policy_from(self, source_name: str) -> DTypePolicy:
        """That of a layer which has its ledger."""
        assert self.ledger is not None
        accounts = self.ledger.accounts
        if not accounts:
            return DTypePolicy(source_name)
        return QuantizedFloat8DTypePolicy("float8", source_name, accounts[0].history.size)

    def open(self, policy: DTypePolicy | None = None) -> None:
        """A layer that is not built gets its ledger when it is."""
        layer, policy = self.layer, policy or self.layer.dtype_policy
        if not isinstance(policy, QuantizedFloat8DTypePolicy):
            policy = QuantizedFloat8DTypePolicy("float8", policy.source_name)
        has_accounts, is_built = layer.mila_matrix == "kernel", layer.mila_matrix in vars(layer)
        with uninterrupted():
            if is_built:
                operands = OPERANDS if has_accounts else ()
                accounts = tuple(self._account(operand, policy.amax_history_length) for operand in operands)
                self._adapter.base.ledger = Ledger(accounts)
            layer.quantization_config = Float8QuantizationConfig() if has_accounts else None
            layer.dtype_policy = policy

    def _account(self, operand: str, length: int) -> Account:
        scale = self._added(f"{operand}_scale", (), 1)
        return Account(scale, self._added(f"{operand}_amax_history", (length,), 0), OPERANDS[operand])

    def _added(self, name: str, shape: tuple[int, ...], value: float) -> Variable:
        entry = _Entry(value, shape, "float32", trainable=False, autocast=False, name=name)
        entry.path = path_beside(self._adapter.base, name)
        with self._adapter.beside_base():
            place(entry)
        setattr(self.layer, name, entry)
        return entry
