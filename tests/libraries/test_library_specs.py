"""Every spec in audits/libraries gives its expected verdict on the real package.

The libraries draw from the operating system, so no seed repeats these audits. A control has a false
alarm probability of at most 1e-6 per audit. A fault's test fails only if three audits all miss it.
"""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

SPEC_DIRECTORY = Path(__file__).parents[2] / "audits" / "libraries"
SPECS = {
    path.stem: tomllib.loads(path.read_text("utf-8")) for path in SPEC_DIRECTORY.glob("*.toml")
}
FAULTS = sorted(name for name in SPECS if SPECS[name]["claims"][0].get("expect") == "violation")
CONTROLS = sorted(SPECS.keys() - FAULTS)

# Slow calls get less than their spec's budget, to keep CI short.
CONTROL_RUNS = 20_000
FAULT_RUNS = {"diffprivlib_logistic_regression": 5_000, "opendp_binned_sum": 30_000}


def run_spec(name, *flags):
    command = [sys.executable, "-m", "dpaudit", "run", SPEC_DIRECTORY / f"{name}.toml", *flags]
    command += ["--confidence=0.999999", "--workers=1", "--json"]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert process.returncode in (0, 1, 4), process.stderr
    print(process.stdout)  # A failure then shows the result, which `dpaudit replay` reads.
    return json.loads(process.stdout)["verdict"]


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_library_call_is_refuted(name):
    runs = FAULT_RUNS.get(name, SPECS[name]["options"]["runs"])
    assert "violation" in (run_spec(name, f"--runs={runs}", f"--seed={seed}") for seed in (1, 2, 3))


@pytest.mark.parametrize("name", CONTROLS)
def test_correct_library_call_passes(name):
    runs = min(CONTROL_RUNS, SPECS[name]["options"]["runs"])
    verdicts = (run_spec(name, f"--runs={runs}", f"--seed={seed}") for seed in (1, 2, 3))
    assert next(verdict for verdict in verdicts if verdict != "inconclusive") == "no-violation"
