import gzip
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers
from mila.data.loader import Loader, open_source
from mila.utils import TokenDataset


def starts_of(batches):
    return [int(row[0]) for x, _ in batches for row in x]


@pytest.mark.parametrize("windows", [1, 2, 5, 16, 17, 1000])
def test_a_pass_gives_each_window_once_with_the_next_ids_as_targets(windows):
    batches = list(TokenDataset(np.arange(7 * windows + 9), 7, batch_size=1, seed=windows))
    assert_array_equal(np.diff(sorted(starts_of(batches))), [7] * (windows - 1))
    for x, y in batches:
        assert_array_equal(x, x[:, :1] + np.arange(7))
        assert_array_equal(y, x + 1)


def test_the_seed_decides_the_order_and_where_windows_are_cut():
    orders = [starts_of(TokenDataset(np.arange(4000), 4, 10, seed=seed)) for seed in (0, *range(20))]
    assert orders[0] == orders[1] != orders[2]
    assert {order[0] % 4 for order in orders} == {0, 1, 2, 3}
    for order in orders:
        assert len(order) == 990
        assert abs(np.corrcoef(order, range(990))[0, 1]) < 0.15
        assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.15


def test_without_shuffling_every_window_comes_in_order():
    dataset = TokenDataset(np.arange(21), 4, 2, shuffle=False)
    assert (len(dataset), starts_of(dataset), starts_of([dataset[-1]])) == (3, [0, 4, 8, 12, 16], [16])
    with pytest.raises(IndexError):
        dataset[3]


def test_files_give_what_arrays_give(tmp_path):
    ids = np.arange(65000, 65500)
    np.save(tmp_path / "ids.npy", ids)
    for dtype in ("uint16", "uint32"):
        ids.astype(dtype).tofile(tmp_path / f"{dtype}.bin")
    for name, dtype in [("ids.npy", "uint16"), ("uint16.bin", "uint16"), ("uint32.bin", "uint32")]:
        assert_array_equal(TokenDataset(str(tmp_path / name), 8, 4, dtype=dtype)[1], TokenDataset(ids, 8, 4)[1])


def test_memory_does_not_grow_with_the_tokens():
    trillion = np.broadcast_to(np.uint16(3), 10**12)
    tracemalloc.start()
    loader = Loader(open_source(TokenDataset(trillion, 16, 2), batch_size=None, steps=3, shuffle=True), 3, wraps=True)
    batches = list(loader.epoch(lambda ready: ready))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(batches) == 3
    assert peak < 2**22


def test_fit_goes_round_in_a_new_order_each_time():
    source = open_source(TokenDataset(np.arange(44), 4, 2), batch_size=None, steps=15, shuffle=True)
    starts = starts_of(batch.data[:2] for batch in Loader(source, 15, wraps=True).epoch(lambda ready: ready))
    passes = np.reshape(starts, (3, 10)) // 4
    assert_array_equal(np.sort(passes), [range(10)] * 3)
    assert len(set(map(tuple, passes))) == 3


def test_a_resumed_fit_goes_on_with_the_same_windows(tmp_path, device):
    def trained(seed, *callbacks):
        mila.utils.set_random_seed(seed)
        model = mila.Sequential([mila.layers.Embedding(50, 50)])
        model.compile("adam", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
        dataset = TokenDataset(np.random.default_rng(0).integers(50, size=50), 4, 2)
        model.fit(dataset, epochs=2, steps_per_epoch=8, callbacks=list(callbacks), verbose=0)
        return model.get_weights()[0]

    def interrupt(batch, logs):
        if batch == 7:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        stop = mila.callbacks.LambdaCallback(on_train_batch_begin=interrupt)
        trained(0, mila.callbacks.BackupAndRestore(tmp_path, save_freq=6), stop)
    assert_array_equal(trained(1, mila.callbacks.BackupAndRestore(tmp_path, save_freq=6)), trained(0))


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (np.arange(4), "needs 5 tokens"),
        (np.ones(9), "integer ids, but got float64"),
        (np.ones((9, 9), int), r"one row.*\(9, 9\)"),
        (b"", "cannot read.*empty"),
        (b"odd number.", "cannot read.*as uint16"),
    ],
)
def test_bad_tokens(tokens, message, tmp_path):
    if isinstance(tokens, bytes):
        (tmp_path / "ids.bin").write_bytes(tokens)
        tokens = tmp_path / "ids.bin"
    with pytest.raises(ValueError, match=message):
        TokenDataset(tokens, 4)


def test_a_subclass_gives_its_own_batches():
    class Blanked(mila.utils.TokenDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return 0 * x, 0 * y

    model = mila.Sequential([layers.Identity()])
    model.compile("sgd", "mae")
    assert model.evaluate(Blanked(np.arange(50), 4, 2), verbose=0) == 0


IDS = np.random.default_rng(0).integers(50257, size=4000)


def llmc(magic, dtype):
    return lambda file: file.write(
        np.pad(np.int32([magic, 1, len(IDS)]), (0, 253)).tobytes() + IDS.astype(dtype).tobytes()
    )


@pytest.mark.parametrize("write", [lambda file: np.save(file, IDS), llmc(20240520, "uint16"), llmc(20240801, "uint32")])
def test_a_file_with_a_header_is_read_whatever_its_name(tmp_path, write):
    with (tmp_path / "ids.bin").open("wb") as file:
        write(file)
    assert_array_equal(TokenDataset(tmp_path / "ids.bin", 8).tokens, IDS)


@pytest.mark.parametrize("size", [2, 4, 16, 17, 33, 65, 256, 257, 300, 50257, 65536])
@pytest.mark.parametrize("skewed", [False, True])
def test_uint16_opens_for_any_vocabulary(tmp_path, size, skewed):
    rng = np.random.default_rng(size)
    ids = (rng.zipf(1.2, 4001) if skewed else rng.integers(size, size=4001)) % size
    ids.astype("uint16").tofile(tmp_path / "ids.bin")
    assert_array_equal(TokenDataset(tmp_path / "ids.bin", 8).tokens, ids)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [*((dtype, size) for dtype in ("uint32", "int64", "float32", ">i4") for size in (4, 65, 200_000)), ("uint8", 65)],
)
def test_other_raw_values_need_their_dtype(tmp_path, dtype, size):
    np.random.default_rng(0).integers(size, size=4000).astype(dtype).tofile(tmp_path / "ids.bin")
    with pytest.raises(ValueError, match=f"seems to hold u?{str(np.dtype(dtype)).lstrip('u')} values"):
        TokenDataset(tmp_path / "ids.bin", 8)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.savez(file, IDS), "zip"),
        (lambda file: np.savetxt(file, IDS, "%5d"), "text"),
        (lambda file: file.write("Привет, мир! ".encode() * 50), "text"),
        (lambda file: file.write("Hello, world! ".encode("utf-16") * 50), "text"),
        (lambda file: file.write(gzip.compress(IDS.tobytes())), "compressed"),
        (lambda file: pickle.dump(IDS, file), "pickle"),
    ],
)
def test_other_formats_are_refused(tmp_path, write, message):
    with (tmp_path / "ids.bin").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=message):
        TokenDataset(tmp_path / "ids.bin", 8)


def test_a_given_dtype_settles_a_doubt(tmp_path):
    np.uint16([7, 0] * 50).tofile(tmp_path / "ids.bin")
    assert TokenDataset(tmp_path / "ids.bin", 4, dtype="uint16").tokens[:4].tolist() == [7, 0, 7, 0]
