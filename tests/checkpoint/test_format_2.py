"""The logs in format_2/ were written by commit 6f96690 on Python 3.15. Never regenerate them.

To add one, run this file with that commit and WRITE_FORMAT_2_LOGS=1.
"""

import gzip
import itertools
import json
import os
import sys
from pathlib import Path

import msgspec
import pandas  # noqa: F401
import pytest
from msgspec import structs

import dpaudit
from dpaudit.events import Sealed

FIXTURE_DIRECTORY = Path(__file__).parent / "format_2"
needs_python_3_15 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 15), reason="a log resumes only on the Python that wrote it"
)

# Libraries come from sys.modules, so that a log has no checksum of one release of them.
MECHANISM = """
import collections, datetime, decimal, fractions, sys
np = sys.modules["numpy"]
{setup}
{decorator}
def mechanism(data, {size}rng):
    np, pandas = sys.modules["numpy"], sys.modules["pandas"]
    getattr(sys, "interrupt_hook", int)()
    return {output}
"""


def make_source(output, setup="", is_batched=False):
    decorator, size = ("@dpaudit.batched", "size, ") if is_batched else ("", "")
    return MECHANISM.format(setup=setup, decorator=decorator, size=size, output=output)


SOURCES = {
    "plain": make_source(
        "{(1, -0.0): len(data) + rng.laplace(), '$set': {2**300, b'x'}, 'nan': float('nan'), "
        "'rest': [np.float32(0.1), 1j, decimal.Decimal('1.5'), datetime.date(2020, 2, 29), "
        "np.array([(1, 2.0)], 'i4,f8'), np.array([1, 'a'], object), np.array(['a'], 'T'), "
        "np.ma.array([1, 2], mask=[0, 1]), np.zeros(2, 'M8[ns]'), range(2), frozenset('a')], "
        "'ratio': 1 / int(rng.integers(9))}"
    ),
    "batched": make_source("{'count': len(data) + rng.laplace(size=size)}", is_batched=True),
    "frame": make_source(
        "pandas.DataFrame({'count': len(data) + rng.laplace(size=2), "
        "'kind': pandas.Categorical(['a', 'a']), 'day': pandas.to_datetime(['2020-01-01'] * 2)})"
    ),
    "around": make_source(
        "len(data) + rng.laplace()",
        "days = dpaudit.Dates(datetime.date(2020, 1, 1), datetime.date(2020, 1, 9))\n"
        "records = dpaudit.Rows(day=days, kind=dpaudit.Categories([(1, 'a'), b'x', None]))\n"
        "rows = [{'day': datetime.date(2020, 1, 2), 'kind': None}] * 2\n"
        "options.update(neighbors=dpaudit.AddRemove(records, around=rows))",
    ),
    "typed_pairs": make_source(
        "len(data) + rng.laplace()",
        "values = [datetime.datetime(2020, 1, 1), decimal.Decimal('1.50'), np.float64(0.5), "
        "fractions.Fraction(1, 3), collections.Counter('a'), np.zeros(1, 'M8[ns]'), Exception()]\n"
        "options.update(neighbors=dpaudit.Pairs([(values, values[1:])]))",
    ),
}


def write_fixtures(project, name):
    """Save a finished log and a log that was interrupted partway through the same audit."""
    call_numbers, interrupted_call = itertools.count(), None

    def count_call():
        if next(call_numbers) == interrupted_call:
            raise KeyboardInterrupt

    def save_log(state):
        content = gzip.compress(project.log_path.read_bytes(), mtime=0)
        (FIXTURE_DIRECTORY / f"{name}_{state}.jsonl.gz").write_bytes(content)
        project.log_path.unlink()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "interrupt_hook", count_call, raising=False)
        project.run_audit()
        save_log("finished")
        call_numbers, interrupted_call = itertools.count(), next(call_numbers) * 2 // 3
        with pytest.raises(dpaudit.AuditInterrupted):
            project.run_audit()
        save_log("interrupted")


def normalize_result(result):
    """Return the JSON of `result` without its versions, and with each sealed value decrypted."""
    scope = {"dpaudit": dpaudit, "options": {}}
    exec(SOURCES["around"], scope)

    def decrypt_sealed(data):
        if "content" not in data or "outline" not in data:
            return data
        key = scope["options"]["neighbors"].sealing_key
        return msgspec.convert(data, Sealed).decrypt(key).hex()

    return json.loads(structs.replace(result, versions={}).to_json(), object_hook=decrypt_sealed)


def install_fixture(project, name, state):
    project.write_files(SOURCES[name])
    fixture = FIXTURE_DIRECTORY / f"{name}_{state}.jsonl.gz"
    if "WRITE_FORMAT_2_LOGS" in os.environ and not fixture.exists():
        write_fixtures(project, name)
    content = gzip.decompress(fixture.read_bytes())
    assert content.startswith(b'"A log of dpaudit, format 2.')
    project.log_path.parent.mkdir(exist_ok=True)
    project.log_path.write_bytes(content)
    return content


@pytest.mark.parametrize("name", SOURCES)
def test_a_finished_result_is_read_without_the_mechanism(project, name):
    install_fixture(project, name, "finished")
    os.remove("script.py")
    assert [result.budget for result in dpaudit.read_log("log")] == [60]


@needs_python_3_15
@pytest.mark.parametrize("state", ["finished", "interrupted"])
@pytest.mark.parametrize("name", SOURCES)
def test_a_log_is_resumed_and_extended(project, name, state):
    install_fixture(project, name, "finished")
    (expected,) = dpaudit.read_log("log")
    old_content = install_fixture(project, name, state)
    resumed = project.run_audit()
    assert normalize_result(resumed) == normalize_result(expected)
    extended = project.run_audit(runs=150)
    assert resumed.runs < extended.runs <= extended.budget == 150
    format_line, records = project.log_path.read_bytes().split(b"\n", 1)
    assert format_line.startswith(b'"A log of dpaudit, format 3.')
    assert records.startswith(old_content.split(b"\n", 1)[1])
    assert project.run_audit(runs=150) == extended
    assert dpaudit.read_log("log") == [resumed, extended]


@needs_python_3_15
def test_a_changed_mechanism_is_refused(project):
    install_fixture(project, "batched", "interrupted")
    project.replace_text("script.py", "size=size", "scale=0.1, size=size")
    project.assert_refused("What has changed")
