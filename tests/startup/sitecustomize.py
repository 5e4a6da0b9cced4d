"""Python runs this as each of the tests' processes starts, so that it starts and ends sooner.

A process that imports PyTorch and Transformers spends two fifths of its time on looking for
garbage among their objects.
"""

import atexit
import gc
import os

gc.set_threshold(100_000)
atexit.register(gc.freeze)
# Waiting for the disk guards only against a power cut, which no test makes.
os.fsync = lambda file: None
