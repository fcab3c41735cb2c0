"""PyTorch's random generator, as a dataset uses it."""

import numpy as np
import pytest

from tests.data.test_journal import EYE, run
from tests.data.test_workers import Drawn, drawn

torch = pytest.importorskip("torch")


def test_a_shuffling_loader_resumes_within_an_epoch(tmp_path):
    def loader(seed):
        torch.manual_seed(seed)
        rows = torch.utils.data.TensorDataset(torch.tensor(EYE), torch.arange(12.0))
        return torch.utils.data.DataLoader(rows, shuffle=True)

    expected = run(loader, 0, tmp_path / "b")
    with pytest.raises(KeyboardInterrupt):
        run(loader, 0, tmp_path / "b", 18)
    np.testing.assert_array_equal(run(loader, 1, tmp_path / "b"), expected)


def test_workers_draw_their_own_numbers():
    assert len(set(drawn(Drawn(lambda _: torch.rand(1))))) == 8
