"""The user's settings apply to the mechanism, do not affect dpaudit, and are restored."""

import contextlib
import decimal
import gc
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.auditing.auditor import run_audit
from dpaudit.base.settings import use_auditor_settings
from dpaudit.base.text import format_bound
from dpaudit.execution.reference import MechanismReference
from dpaudit.options import Options

PAIR = Pairs([([], [1])])


class CustomWarning(UserWarning):
    pass


def audit_mechanism(mechanism, epsilon=1, **options):
    options = {"runs": 600, "seed": 3, "ignore": "float-bits", **options}
    return dpaudit.audit(mechanism, PureDP(epsilon), PAIR, **options)


def release_count(data, rng):
    return len(data) + rng.laplace()


def warn_if_nonempty(data, rng):
    if data:
        warnings.warn("some data", CustomWarning, stacklevel=1)
    return rng.random()


@contextlib.contextmanager
def use_strict_settings():
    context = decimal.Context(prec=2, Emax=3, traps=list(decimal.getcontext().traps))
    with np.errstate(all="raise"), decimal.localcontext(context), warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def get_process_settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    streams = sys.stdout, sys.stderr, warnings.showwarning
    return np.geterr(), repr(decimal.getcontext()), warnings.filters[:], handlers, streams


@pytest.mark.parametrize(
    "wrap", [float, decimal.Decimal.from_float, lambda x: np.array([x, np.inf, 1e-320, 1e308])]
)
def test_strict_settings_do_not_change_the_result(wrap):
    def audit_and_replay():
        relation = dpaudit.AddRemove(dpaudit.Floats(0, 1))
        result = dpaudit.audit(release_wrapped_count, PureDP(0.3), relation, runs=2000, seed=1)
        return result, dpaudit.replay(release_wrapped_count, result, runs=500, seed=1)

    def release_wrapped_count(data, rng):
        return wrap(release_count(data, rng))

    with use_strict_settings():
        initial_settings = get_process_settings()
        results = audit_and_replay()
        assert get_process_settings() == initial_settings
    assert results == audit_and_replay() and results[0].violated


def test_a_bound_is_formatted_identically_in_any_decimal_context():
    with use_strict_settings():
        assert [format_bound(x) for x in (1.23456, 99999.9, -1e-9 / 3)] == [
            "1.234",
            "9.999e+04",
            "-3.334e-10",
        ]


@pytest.mark.parametrize("location", ["here", "thread", "workers"])
def test_the_mechanism_runs_under_the_users_settings(location):
    def leak_without_settings(data, rng):
        is_set = np.geterr()["over"] == "raise" and decimal.getcontext().prec == 2
        return warn_if_nonempty(data, rng) + len(data) * (not is_set)

    def audit_with_strict_settings():
        with use_strict_settings():
            warnings.filterwarnings("ignore", "some", CustomWarning)
            return audit_mechanism(leak_without_settings, workers=2 if location == "workers" else 1)

    with ThreadPoolExecutor(1) as thread:
        result = (
            thread.submit(audit_with_strict_settings).result()
            if location == "thread"
            else audit_with_strict_settings()
        )
    assert not result.violated and not any("one process" in note for note in result.notes)


@pytest.mark.parametrize("action", ["default", "once", "error", "ignore"])
def test_only_an_ignored_warning_is_not_released(action):
    with warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.filterwarnings(action, category=CustomWarning, module=r".*test_settings")
        warnings.filterwarnings("ignore", "another message")
        assert audit_mechanism(warn_if_nonempty).violated == (action != "ignore")


@pytest.mark.parametrize("line", ["", "warnings.simplefilter('ignore', append=True)"])
def test_a_module_may_silence_its_warnings_on_import(line, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "source.py").write_text(
        f"import warnings\n{line}\n"
        "def f(data, rng):\n    return data and warnings.warn('data') or rng.random()"
    )
    initial_settings, options = (
        get_process_settings(),
        Options(runs=600, seed=3, ignore="float-bits"),
    )
    result = run_audit(MechanismReference("source.py:f", {}, tmp_path), PureDP(1), PAIR, options)
    assert result.violated == (not line) and get_process_settings() == initial_settings


class WarningFinalizer:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        warnings.warn("left open", CustomWarning, stacklevel=1)


def test_a_warning_from_garbage_collection_is_not_an_output():
    def collect_garbage(data, rng):
        WarningFinalizer()
        if data:
            gc.collect(0)
        return rng.random()

    with pytest.warns(CustomWarning):
        assert not audit_mechanism(collect_garbage).violated
        gc.collect()


def test_a_warning_after_the_last_call_is_not_an_output():
    class WarningFloat(float):
        __del__ = WarningFinalizer.__del__

    with warnings.catch_warnings(record=True, action="always"):
        assert not audit_mechanism(lambda data, rng: WarningFloat(rng.random())).violated


def test_logging_works_after_an_audit():
    script = (
        "import dpaudit, logging\n"
        "def log_and_release(data, rng):\n"
        "    logging.warning('x' * 999)\n"
        "    logger.handlers or logger.addHandler(logging.StreamHandler())\n"
        "    return rng.random()\n"
        "logger = logging.getLogger('custom'); logger.propagate = False\n"
        "dpaudit.audit(log_and_release, dpaudit.PureDP(1), dpaudit.Pairs([(0, 1)]), runs=100)\n"
        "logging.basicConfig(level='INFO', format='%(message)s')\n"
        "logging.info('root'); logger.info('custom')"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stderr.endswith("prints]\nroot\ncustom\n")


def test_other_threads_keep_their_prints_and_warnings(capsys):
    def print_and_warn():
        print("user")
        warnings.warn("user", CustomWarning, stacklevel=1)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()

        def use_other_thread(data, rng):
            return (data and thread.submit(print_and_warn).result()) or rng.random()

        with pytest.warns(CustomWarning):
            assert not audit_mechanism(use_other_thread).violated
        with warnings.catch_warnings(action="error"), use_auditor_settings():
            warnings.warn("internal", stacklevel=1)
            assert isinstance(thread.submit(print_and_warn).exception(), CustomWarning)
    assert capsys.readouterr().out.startswith("user\n")


def test_overlapping_audits_restore_the_filters():
    initial_settings, second = get_process_settings(), use_auditor_settings()
    with ThreadPoolExecutor(1) as thread:
        with use_auditor_settings():
            thread.submit(second.__enter__).result()
        thread.submit(second.__exit__, None, None, None).result()
    assert get_process_settings() == initial_settings


@contextlib.contextmanager
def install_alarm(handler):
    previous_handler = signal.signal(signal.SIGALRM, handler)
    timer = signal.setitimer(signal.ITIMER_REAL, 600)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize("error", [TimeoutError, pytest.fail.Exception])
def test_the_users_alarm_ends_a_hung_mechanism(error):
    def raise_user_error(*_):
        raise error("the user's")

    def sleep_until_alarm(data):
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(100)

    with install_alarm(raise_user_error), pytest.raises(error, match="the user's"):
        audit_mechanism(sleep_until_alarm, timeout=20)


def test_a_mechanism_may_use_the_alarm_itself():
    def use_alarm(data, rng):
        with install_alarm(print):
            signal.alarm(0)
        signal.alarm(0)
        return time.sleep(100) if data else rng.random()

    with pytest.raises(dpaudit.MechanismError, match="did not return"):
        audit_mechanism(use_alarm, timeout=0.1)
