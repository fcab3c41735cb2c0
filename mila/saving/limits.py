"""What a file may ask of the machine that opens it."""

MIB = 2**20

CONFIG_BYTES = 256 * MIB
CONFIG_DEPTH = 128
_SLACK = 64 * MIB
_EXPANSION = 100


def check_expansion(declared: int, stored: int) -> None:
    """Refuses contents that are far larger than the file, as no compression of real weights makes them."""
    if declared > _SLACK + _EXPANSION * stored:
        raise ValueError(
            f"It declares {declared:,} bytes of data but holds only {stored:,}. "
            f"The limit is {_SLACK // MIB} MiB plus {_EXPANSION} times the file's size."
        )


def variable_allowance(array_bytes: int) -> int:
    """The bytes that a model's variables may take, if its file has this many in arrays."""
    return _SLACK + 4 * array_bytes
