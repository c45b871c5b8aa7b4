"""A stored checksum does not depend on which modules the process has imported."""

import subprocess
import sys

SCRIPT = """
from dpaudit.execution.fingerprint.checksums import compute_checksum

template = t"{1}"
before = compute_checksum(template)
import string.templatelib
assert compute_checksum(template) == before
"""


def test_the_checksum_of_a_template_string_does_not_depend_on_imports():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
