import numpy as np

from mila import ops
from tests.ops.table import Bad, Call, Case, floats, ints


def pair(*shape):
    return floats(*shape), floats(*shape)


def parts(z):
    return z.real, z.imag


def on_pairs(transform):
    return lambda x: parts(transform(x[0] + 1j * x[1]))


def extract_sequences(x, length, stride):
    return np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::stride, :]


def taper(window, length, fft_length):
    if window is None:
        return np.ones(fft_length)
    if isinstance(window, str):
        window = {"hann": np.hanning, "hamming": np.hamming}[window](length + 1)[:-1]
    return np.pad(window, ((fft_length - length) // 2, (fft_length - length + 1) // 2))


def stft(x, length, stride, fft_length, window="hann", center=True):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2 * center,) * 2], "reflect")
    return parts(np.fft.rfft(extract_sequences(x, fft_length, stride) * taper(window, length, fft_length)))


def istft(x, sequence_length, stride, fft_length, length=None, window="hann", center=True):
    frames, weights = np.fft.irfft(x[0] + 1j * x[1], fft_length), taper(window, sequence_length, fft_length)
    end, margin = (frames.shape[-2] - 1) * stride + fft_length, fft_length // 2 * center
    signal, norm = np.zeros((*frames.shape[:-2], end + (length or 0))), np.zeros(end + (length or 0))
    for number in range(frames.shape[-2]):
        signal[..., number * stride :][..., :fft_length] += frames[..., number, :] * weights
        norm[number * stride :][:fft_length] += weights**2
    signal *= (fft_length / stride if window is None else 1) / np.where(norm > 1e-10, norm, 1)
    return signal[..., margin : end - margin if length is None else margin + length]


def transform(op, reference, *calls):
    return Case(op, reference, *calls, keeps_halves=False)


CASES = [
    transform(
        ops.fft,
        on_pairs(np.fft.fft),
        Call(pair(1)),
        Call(pair(3, 30)),
        Call(pair(17)),
        Bad("tuple of two", floats(2, 4)),
        Bad("same shape", (floats(4), floats(5))),
        Bad("axes", pair()),
        Bad("values along", pair(3, 0)),
    ),
    transform(ops.fft2, on_pairs(np.fft.fft2), Call(pair(2, 5, 6)), Bad("2 or more axes", pair(4))),
    transform(ops.ifft2, on_pairs(np.fft.ifft2), Call(pair(2, 5, 6)), Bad("2 or more axes", pair(4))),
    transform(
        ops.rfft,
        lambda x, n=None: parts(np.fft.rfft(x, n)),
        Call(floats(3, 7)),
        Call(floats(3, 7), 12),
        Call(floats(7), 2),
        Call(ints(3, 7)),
        Bad("fft_length", floats(7), 0),
    ),
    transform(
        ops.irfft,
        lambda x, n=None: np.fft.irfft(x[0] + 1j * x[1], n),
        Call(pair(3, 7), 7),
        Call(pair(3, 7)),
        Call(pair(3, 2), 12),
        Bad("fft_length", pair(3, 1)),
    ),
    Case(
        ops.extract_sequences,
        extract_sequences,
        Call(floats(5), 5, 1),
        Call(floats(2, 3, 20), 7, 3),
        Call(ints(2, 11), 2, 5),
        Bad("does not fit", floats(4), 5, 1),
        Bad("sequence_stride", floats(4), 2, 0),
    ),
    transform(
        ops.stft,
        stft,
        Call(floats(5), 12, 3, 12, "hamming"),
        Call(floats(2, 25), 9, 5, 12),
        Call(floats(25), 5, 9, 7, floats(5), center=False),
        Call(floats(2, 25), 9, 5, 12, None),
        Bad("fft_length", floats(25), 9, 5, 8),
        Bad("window", floats(25), 9, 5, 12, "round"),
        Bad("window", floats(25), 9, 5, 12, floats(12)),
        Bad("does not fit", floats(11), 9, 5, 12, center=False),
    ),
    transform(
        ops.istft,
        istft,
        Call(pair(4, 4), 5, 2, 7, 20, floats(5, low=0.5), center=False),
        Call(pair(2, 5, 7), 9, 4, 12),
        Call(pair(2, 5, 7), 9, 4, 12, 10, None),
        Bad("2 or more axes", pair(7), 9, 4, 12),
        Bad("length", pair(5, 7), 9, 4, 12, -1),
    ),
    *(
        Case(getattr(ops, name), getattr(np, name), Call(1), Call(8), Call(7), Call(0), Bad("integer", 2.5))
        for name in ("bartlett", "blackman", "hamming", "hanning")
    ),
    Case(ops.kaiser, np.kaiser, Call(1, 2.0), Call(8, 14.0), Call(7, 0), Bad("beta", 7, "wide")),
]
