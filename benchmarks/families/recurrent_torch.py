"""The twins of recurrent.py."""

import torch
from torch import Tensor, nn

from families.dense_torch import table


class Lstm(nn.Module):
    def __init__(self, vocab: int, length: int, width: int, units: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.lstm = nn.LSTM(width, units, batch_first=True)
        self.head = nn.Linear(units, 10)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.tokens(ids))[0][:, -1])


class Gru(nn.Module):
    def __init__(self, vocab: int, length: int, width: int, units: int) -> None:
        super().__init__()
        self.tokens, self.head = table(vocab, width), nn.Linear(units, 10)
        self.both = nn.GRU(width, units, batch_first=True, bidirectional=True)
        self.last = nn.GRU(2 * units, units, batch_first=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.last(self.both(self.tokens(ids))[0])[0][:, -1])


class Cell(nn.Module):
    def __init__(self, vocab: int, length: int, width: int, units: int) -> None:
        super().__init__()
        self.units, self.tokens, self.head = units, table(vocab, width), nn.Linear(units, 10)
        self.mix, self.norm = nn.Linear(width + units, 2 * units), nn.LayerNorm(2 * units)

    def step(self, x: Tensor, state: Tensor) -> Tensor:
        gate, news = self.norm(self.mix(torch.cat([x, state], -1))).chunk(2, -1)
        return state + gate.sigmoid() * (news.tanh() - state)

    @torch.compiler.disable(recursive=False)  # Compile the step once, and not its 200 copies.
    def forward(self, ids: Tensor) -> Tensor:
        state = self.head.weight.new_zeros(len(ids), self.units)
        for x in self.tokens(ids).unbind(1):
            state = self.step(x, state)
        return self.head(state)


TWINS = {"lstm": Lstm, "gru": Gru, "cell": Cell}
