"""Runs a script in a subprocess, where `with limit_memory(byte_count)` limits further allocations."""

import os
import subprocess
import sys

PREAMBLE = """
import contextlib, re, resource, numpy as np, ustatx as ux
from threadpoolctl import threadpool_info

@contextlib.contextmanager
def limit_memory(byte_count):
    with open("/proc/self/status") as status:
        used_bytes = 1024 * int(re.search(r"VmData:\\s*(\\d+)", status.read())[1])
    previous_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, previous_limits)
"""


def run_with_memory_limit(script, *arguments, **environment):
    """Return the standard output of `script`."""
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", PREAMBLE + script, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
