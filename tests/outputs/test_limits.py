"""Outputs past the limits are rejected under a memory limit, and those within them are read."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import itertools, json, resource
import numpy as np
import dpaudit

def make_cyclic(cls):
    if cls is list:
        value = []
        value += [value] * 1000
    elif cls is dict:
        value = {}
        value["self"] = value
    else:
        value = cls()
        value.members = {value}
    return value

def make_nested(depth, width):
    value = 0.0
    for _ in range(depth):
        value = [value] * width
    return value

OUTPUTS = {
    "list in itself": lambda: make_cyclic(list),
    "dict in itself": lambda: make_cyclic(dict),
    "object in its own set": lambda: make_cyclic(type("Node", (), {})),
    "deep": lambda: make_nested(100_000, 1),
    "as deep as allowed": lambda: make_nested(32, 1),
    "shared lists": lambda: make_nested(10, 1000),
    "infinite generator": lambda: itertools.repeat(0),
    "infinite arrays": lambda: (np.zeros(10**6) for _ in itertools.count()),
    "infinite text": lambda: (str(n) * 10**6 for n in itertools.count()),
    "long text": lambda: "x" * (10**7 + 1),
    "broadcast array": lambda: np.broadcast_to(0.0, (10**6, 10**6)),
    "empty rows": lambda: np.zeros((10**10, 0)),
}
mechanisms = {name: lambda data, make=make: make() for name, make in OUTPUTS.items()}
mechanisms["wide batch"] = dpaudit.batched(lambda data, size: np.broadcast_to(0.0, (size, 10**9)))

def run_audit(name, run_count):
    pairs = dpaudit.Pairs([([], [1])])
    try:
        dpaudit.audit(mechanisms[name], dpaudit.PureDP(1), pairs, runs=run_count)
    except dpaudit.MechanismError as error:
        return str(error)
    return "read"

run_audit("as deep as allowed", 100)
with open("/proc/self/statm") as statm:
    limit = int(statm.read().split()[0]) * resource.getpagesize() + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
print(json.dumps({name: run_audit(name, 100) for name in mechanisms}))
"""

EXPECTED = {
    "contains itself or is nested more than 32": [
        "list in itself", "dict in itself", "object in its own set", "deep",
    ],
    "more than 2,000,000 values": [
        "shared lists", "infinite generator", "infinite arrays", "infinite text", "long text",
        "broadcast array", "empty rows", "wide batch",
    ],
    "read": ["as deep as allowed"],
}  # fmt: skip


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space limit")
def test_each_output_limit_is_enforced_under_a_memory_limit():
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120, env=environment
    )
    assert process.returncode == 0, process.stderr
    outcomes = json.loads(process.stdout)
    for message, names in EXPECTED.items():
        for name in names:
            assert message in outcomes[name], name
            assert outcomes[name].startswith("On the dataset [") or outcomes[name] == "read"
