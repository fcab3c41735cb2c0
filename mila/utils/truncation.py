"""Whether a sound file has lost its end. libsndfile reads what is left, and at most says so in its log."""

import os
import re
import struct
from typing import IO, Any

_WRONG_SIZE = re.compile(r"^ *(?:data|SSND|BODY|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_SHORT = re.compile("to be (a )?truncated|^Data length", re.MULTILINE)
_OPEN_ENDED = range(0x7F000000, 0x80000100), range(0xFFFFF000, 2**32)
"""The sizes that a program declares when it writes to a pipe, and cannot go back to its header."""
_UNKNOWN_FRAMES = 2**63 - 1


def shows_on_opening(sound: Any, stream: IO[bytes]) -> bool:
    """`sound` is the `SoundFile`, and `stream` has its bytes."""
    if sound.format == "OGG":
        return not _ends_its_stream(stream)
    if sound.format == "NIST":
        return any(int(count) > sound.frames for count in re.findall(rb"sample_count -i (\d+)", stream.read(1024)))
    if stream.read(12).startswith(b"RIFF"):
        return _falls_short(*_data_sizes(stream))
    logged = (map(int, sizes) for sizes in _WRONG_SIZE.findall(sound.extra_info))
    return any(_falls_short(*sizes) for sizes in logged) or bool(_CUT_SHORT.search(sound.extra_info))


def _falls_short(declared: int, present: int) -> bool:
    return declared > present and not any(declared in sizes for sizes in _OPEN_ENDED)


def _data_sizes(wav: IO[bytes]) -> tuple[int, int]:
    """The bytes of samples that it declares, and that it has. Its other chunks can fill the log before that says so."""
    while len(header := wav.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        if name == b"data":
            return size, os.fstat(wav.fileno()).st_size - wav.tell()
        wav.seek(size + size % 2, os.SEEK_CUR)
    return 0, 0


def _ends_its_stream(ogg: IO[bytes]) -> bool:
    """Whether the last page has the flag that says so, and all the segments that its table lists."""
    ogg.seek(max(ogg.seek(0, os.SEEK_END) - 2**17, 0))
    page = ogg.read().rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return False
    flags, segments, rest = page[0], page[21], page[22:]
    return bool(flags & 4) and len(rest) >= segments + sum(rest[:segments])


def states_its_length(sound: Any, stream: IO[bytes]) -> bool:
    """An MP3 does only in a Xing or Info frame, after any ID3 tag. Otherwise its length is a guess from its size."""
    if sound.format != "MP3":
        return bool(sound.frames != _UNKNOWN_FRAMES)
    stream.seek(0)
    start = stream.read(10)
    if start.startswith(b"ID3"):
        stream.seek(sum(byte << 7 * place for place, byte in enumerate(reversed(start[6:]))), os.SEEK_CUR)
    return bool(re.search(b"Xing|Info", stream.read(64)))
