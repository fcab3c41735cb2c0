"""The libraries of the `cuda` extras find each other, whatever toolkit the system has or lacks."""

import subprocess
import sys

# Without a GPU this fails, but only once the frontend has opened CUDA's runtime.
PLANS_ATTENTION = """
from mila.backend.cuda.runtime import cudnn

try:
    graph = cudnn._frontend().pygraph()
    x = graph.tensor(dim=[1, 1, 8, 8], stride=[64, 64, 8, 1], data_type=cudnn._frontend().data_type.HALF)
    graph.sdpa(x, x, x, generate_stats=False)
    graph.validate()
except Exception as error:
    assert "libcudart" not in str(error), error
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line})
"""


def test_cudnn_opens_the_runtime_of_the_wheels_and_no_other():
    done = subprocess.run([sys.executable, "-c", PLANS_ATTENTION], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    (runtime,) = done.stdout.split()
    assert runtime.startswith(sys.prefix)
