import os
import select
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def assert_leaves_no_worker():
    """Runs the code, and sends it a signal once it has written `ready`."""

    def check(code, ready, signal_name):
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, start_new_session=True) as trainer:
            assert trainer.stdout.read(len(ready)) == ready
            trainer.send_signal(getattr(signal, signal_name))
            have_ended, _, _ = select.select([trainer.stdout], [], [], 60)  # The pipe closes with the last of them.
            if not have_ended:
                os.killpg(trainer.pid, signal.SIGKILL)
            assert have_ended and trainer.stdout.read() == b""

    return check
