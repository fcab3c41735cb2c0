"""Under `mpiexec`, a step that is computed in parts gives one process's numbers, or is refused."""

import pickle

from tests.peers.test_ranks import assert_close, launch


def outcomes(ranks, device, folder):
    launch(ranks, device, "parts.py", folder)
    return [pickle.loads((folder / f"rank{rank}.pickle").read_bytes()) for rank in range(ranks or 1)]


def test_ranks_match_one_process_or_refuse(device, tmp_path):
    ((expected, refusals),) = outcomes(0, device, tmp_path)
    assert not any(refusals.values())
    for results, refusals in outcomes(3, device, tmp_path):
        for name, found in results.items():
            assert_close({name: found}, {name: expected[name]}, 1e-5)
        assert not refusals.pop("noise for each row")
        for name, error in refusals.items():
            assert ("add_loss" if name.startswith("a sum") else "data differ") in error, name
