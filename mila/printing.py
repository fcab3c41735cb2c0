"""Where progress and summaries go."""

import logging

from mila.defaults import defaults


def show(line: str) -> None:
    """To the terminal, or after `disable_interactive_logging` to the logger `mila`."""
    if defaults.prints:
        print(line, flush=True)
    else:
        logging.getLogger("mila").info(line)
