import pytest


@pytest.fixture(autouse=True)
def check_child_processes(no_stray_process):
    """Apply `no_stray_process` to every test in this directory."""
