"""Where progress and summaries go."""

import logging
import sys

from mila.defaults import defaults


def show(line: str) -> None:
    """To the terminal, or after `disable_interactive_logging` to the logger `mila`."""
    if defaults.prints:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # On Windows, that of a pipe or file is narrow.
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    else:
        logging.getLogger("mila").info(line)
