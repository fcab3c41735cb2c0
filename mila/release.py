"""Which release this is."""

__version__ = "0.1.0"


def version() -> str:
    """mila's version."""
    return __version__
