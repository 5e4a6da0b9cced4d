"""Running the real commands in processes of their own, or in this one."""

import os
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
HAS_DATASETS_4 = version("datasets").startswith("4.")
needs_datasets_5 = pytest.mark.skipif(HAS_DATASETS_4, reason="datasets 4 imports PyTorch itself")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def python_path(*folders):
    """PYTHONPATH, with these folders first."""
    return os.pathsep.join([*map(str, folders), os.environ["PYTHONPATH"]])


def run(*command, env=None):
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(
        list(map(str, command)),
        env={name: value for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def launch(*command, processes=1, env=None):
    several = ["--multi_gpu", "--num_processes", processes, "--main_process_port", free_port()]
    return run(BIN / "accelerate", "launch", *(several if processes > 1 else []), *command, env=env)


def run_here(monkeypatch, capsys, *arguments, status=0):
    """Runs `hard-bench` in this process, checks its exit status, and gives what it printed."""
    from hard_bench.cli import main

    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["hard-bench", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_:
        main()
    output = capsys.readouterr()
    assert exit_.value.code == status, output.err
    return output
