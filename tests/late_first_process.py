"""`regenerate.py`, where the first process reads no data until the second can go no further."""

import os
import time
import warnings
from pathlib import Path

from hard_bench.cli import regenerate_main
from hard_bench.errors import HardBenchWarning
from hard_bench.regenerate import settings as checking
from hard_bench.training import processes

GONE_AHEAD = Path("second-process-has-gone-ahead")
IS_FIRST = os.environ["RANK"] == "0"
find_tasks, start = checking.tasks_to_regenerate, processes.start


def find_tasks_late(*arguments):
    while IS_FIRST and not GONE_AHEAD.exists():
        time.sleep(0.05)
    found = find_tasks(*arguments)
    warnings.warn("Every process finds this.", HardBenchWarning, stacklevel=1)
    GONE_AHEAD.touch()
    return found


def tell_and_start(**options):
    if not IS_FIRST:
        GONE_AHEAD.touch()
    return start(**options)


checking.tasks_to_regenerate, processes.start = find_tasks_late, tell_and_start
regenerate_main()
