"""A module that is first imported during a call is copied and sent to workers like any other."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest

import dpaudit

PAIR = dpaudit.Pairs([([], [1])])
requires_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

# The cache is a list, so only the state before the first call is free of answers.
STORE_SOURCE = """
import numpy as np
entries, OFFSETS, private_rng = [], {0: 0, 1: 1}, np.random.default_rng(0)
def get_answer(size, scale):
    if size not in dict(entries):
        entries.append((size, OFFSETS[size] + scale * private_rng.laplace()))
    return dict(entries)[size]
def add_noise(size, rng):
    return size + rng.laplace()
"""
# The header of a module, and an expression for the module whose source is STORE_SOURCE.
IMPORT_STYLES = [
    pytest.param("lazy import late_store", "late_store", marks=requires_315, id="lazy"),
    pytest.param(
        "lazy from late_package import store", "store", marks=requires_315, id="lazy-from"
    ),
    pytest.param(
        "lazy import late_package.store", "late_package.store", marks=requires_315, id="submodule"
    ),
    pytest.param(
        "import late_package\nlazy import late_package.store\nlate_package.__name__",
        "late_package.store",
        marks=requires_315,
        id="submodule-of-loaded-package",
    ),
    pytest.param("__lazy_modules__ = ['late_store']\nimport late_store", "late_store", id="dunder"),
    pytest.param(
        "def load_store():\n import late_store\n return late_store", "load_store()", id="function"
    ),
    pytest.param(
        "def load_store():\n from late_namespace import store\n return store",
        "load_store()",
        id="namespace",
    ),
    pytest.param("import importlib", "importlib.import_module('late_store')", id="importlib"),
]


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    for name in ("late_store.py", "late_package/store.py", "late_namespace/store.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(STORE_SOURCE)
    (tmp_path / "late_package/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    def load_source(source):
        (tmp_path / "late_mechanism.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module("late_mechanism")

    yield load_source
    for name in [name for name in sys.modules if name.startswith("late_")]:
        del sys.modules[name]


def run_audit(mechanism, **options):
    options = {"runs": 1000, "seed": 0, "ignore": "float-bits", **options}
    return dpaudit.audit(mechanism, dpaudit.PureDP(1), PAIR, **options)


def run_script(source, directory, *flags):
    (directory / "script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, *flags, "script.py"]
    process = subprocess.run(command, cwd=directory, env=os.environ, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


@pytest.mark.parametrize(("header", "store"), IMPORT_STYLES)
def test_a_cache_behind_an_import_is_found(load_module, header, store):
    module = load_module(
        f"{header}\ndef release_count(data): return {store}.get_answer(len(data), 1)"
    )
    with pytest.raises(dpaudit.MechanismError, match="cache its answers"):
        run_audit(module.release_count)
    assert sys.modules["late_mechanism"] is module
    assert module.release_count([]) == module.release_count([])


@pytest.mark.parametrize(("header", "store"), IMPORT_STYLES)
def test_missing_noise_behind_an_import_is_refuted(load_module, header, store):
    module = load_module(
        f"{header}\ndef release_count(data): return {store}.get_answer(len(data), 0)"
    )
    finders = list(sys.meta_path)
    result = run_audit(module.release_count)
    assert result.violated and not result.notes and sys.meta_path == finders


@pytest.mark.parametrize("scale", [0, 1])
def test_a_module_that_was_configured_before_the_audit(load_module, scale):
    module = load_module("""
        answers = scale = None
        def release_count(data, rng):
            import late_mechanism as settings
            answer = len(data) + (1 if settings.scale is None else settings.scale) * rng.laplace()
            if settings.answers is None:
                return answer
            return settings.answers.setdefault(len(data), answer)
    """)
    module.answers, module.scale = {}, scale
    if scale:
        with pytest.raises(dpaudit.MechanismError, match="cache its answers"):
            run_audit(module.release_count)
    else:
        assert run_audit(module.release_count).violated


@requires_315
def test_workers_with_lazy_imports_in_the_main_script(load_module, tmp_path):
    source = """
        import dpaudit
        lazy import late_package.store
        lazy import xml.dom.minidom
        lazy import missing_accelerator
        lazy from late_store import add_noise

        def release_count(data, rng):
            try:
                return missing_accelerator.count(data)
            except ImportError:
                assert xml.dom.minidom.Node and late_package.store.OFFSETS
                return add_noise(len(data), rng)

        for workers in (2, 1):
            result = dpaudit.audit(release_count, dpaudit.PureDP(1), dpaudit.Pairs([([], [1])]),
                                   runs=600, seed=0, workers=workers, ignore="float-bits")
            print(result.verdict, result.notes, result.epsilon_lower)
    """
    in_workers, in_process = run_script(source, tmp_path)
    assert in_workers == in_process and in_workers.startswith("no-violation ()")


@requires_315
def test_all_imports_may_be_lazy(load_module, tmp_path):
    source = """
        import dpaudit
        import late_store
        import missing_and_unused

        def run_audit(mechanism, **options):
            return dpaudit.audit(mechanism, dpaudit.PureDP(1), dpaudit.Pairs([([], [1])]),
                                 runs=600, seed=0, ignore="float-bits", **options)

        try:
            run_audit(lambda data: late_store.get_answer(len(data), 1))
        except dpaudit.MechanismError as error:
            print("cache its answers" in str(error))
        noiseless = run_audit(lambda data: late_store.OFFSETS[len(data)])
        print(dpaudit.replay(len, dpaudit.Result.from_json(noiseless.to_json())).verdict)
        noisy = run_audit(lambda data, rng: late_store.add_noise(len(data), rng), workers=2)
        print(noisy.verdict, noisy.notes)
    """
    lines = run_script(source, tmp_path, "-X", "lazy_imports=all")
    assert lines == ["True", "violation", "no-violation ()"]


ANNOTATED_SOURCE = """
import dataclasses, functools, typing
if typing.TYPE_CHECKING:
    from missing_types import Rows, Scale
type Size = Rows | int
class Options(typing.NamedTuple):
    offset: Scale
def log_calls[**P](function: typing.Callable[P, int]):
    @functools.wraps(function)
    def wrapper(*arguments: Rows, **keywords: Rows) -> Scale:
        return function(*arguments, **keywords)
    return wrapper
@log_calls
def get_size(data: Rows, options: Options = Options(0)) -> Size:
    return len(data) + options.offset
def identity[T: Scale](value: T) -> T:
    return value
def convert(value: Size) -> Size:
    return value
@dataclasses.dataclass
class Count:
    scale: Scale
    answers: dict[Rows, Scale] | None = None
    def __call__(self, data: Rows, rng: Rows) -> Scale:
        answer = convert(identity(get_size(data))) + self.scale * rng.laplace()
        return answer if self.answers is None else self.answers.setdefault(len(data), answer)
"""
NEW_BUILTINS_SOURCE = """
MISSING, OFFSETS = sentinel("MISSING"), frozendict({0: 0, 1: 1})
def Count(scale, answers=None):
    local_marker = sentinel("local_marker")
    def release_count(data, rng, default=MISSING, marker=local_marker):
        assert default is MISSING and marker is local_marker
        answer = OFFSETS[len(data)] + scale * rng.laplace()
        return answer if answers is None else answers.setdefault(len(data), answer)
    return release_count
"""


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(ANNOTATED_SOURCE, id="annotations"),
        pytest.param(NEW_BUILTINS_SOURCE, id="builtins", marks=requires_315),
    ],
)
def test_new_language_features_are_copied_and_sent_to_workers(source, tmp_path):
    driver = """
import dpaudit
def run_audit(mechanism, **options):
    result = dpaudit.audit(mechanism, dpaudit.PureDP(1), dpaudit.Pairs([([], [1])]),
                           runs=600, seed=0, ignore="float-bits", **options)
    print(result.verdict, result.notes)
run_audit(Count(0))
run_audit(Count(1), workers=2)
try:
    run_audit(Count(1, {}))
except dpaudit.MechanismError as error:
    print("cache its answers" in str(error))
"""
    assert run_script(source + driver, tmp_path) == ["violation ()", "no-violation ()", "True"]


@requires_315
def test_every_kind_is_registered_when_all_imports_are_lazy(tmp_path):
    source = """
        from dpaudit.claims import Claim
        from dpaudit.neighbors import Relation
        from dpaudit.records import Records

        print([sorted(base.list_kinds()) for base in (Claim, Relation, Records)])
    """
    kinds = run_script(source, tmp_path, "-X", "lazy_imports=all")
    assert kinds == run_script(source, tmp_path) and "'l1'" in kinds[0]
