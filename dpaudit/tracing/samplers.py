"""The samplers of NumPy, `random` and SciPy, in terms of noise, choices and public draws."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing.cells import numbers, refilled
from dpaudit.tracing.laws import (
    EXPONENTIAL,
    GAUSSIAN,
    GEOMETRIC,
    GUMBEL,
    LAPLACE,
    OTHER,
    UNIFORM,
    Law,
)
from dpaudit.tracing.recorder import COARSE, Recorder

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NOT_DRAWS = {"seed", "spawn", "bit_generator", "get_state", "set_state", "getstate", "setstate"}
NAMES = frozenset(
    name for kind in GENERATORS for name in dir(kind) if name[0] != "_" and name.islower()
).difference(_NOT_DRAWS)

_STANDARD: dict[str, Any] = {"loc": 0.0, "scale": 1.0}
# The kind of noise, and the parameters that place it, with their defaults.
_NOISE: dict[str, tuple[str, dict[str, Any]]] = {
    "laplace": (LAPLACE, _STANDARD),
    "normal": (GAUSSIAN, _STANDARD),
    "gumbel": (GUMBEL, _STANDARD),
    "exponential": (EXPONENTIAL, {"scale": 1.0}),
    "expovariate": (EXPONENTIAL, {"lambd": 1.0}),
    "standard_exponential": (EXPONENTIAL, {}),
    "uniform": (UNIFORM, {"low": 0.0, "high": 1.0}),
    **dict.fromkeys(["gauss", "normalvariate"], (GAUSSIAN, {"mu": 0.0, "sigma": 1.0})),
    **dict.fromkeys(["standard_normal", "randn"], (GAUSSIAN, {})),
    **dict.fromkeys(["random", "random_sample", "rand"], (UNIFORM, {})),
}
_REORDERING = {"shuffle", "permutation", "permuted", "sample", "choice", "choices"}
_INTEGERS = {"integers", "randint", "randrange", "random_integers", "getrandbits"}
_COUNTS = {"binomial", "binomialvariate", "hypergeometric", "multinomial", "poisson"}
_MOST_OPTIONS = 128


def sample(recorder: Recorder, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of a generator, and tell the recorder what it drew."""
    call = _Call(recorder, method, arguments, keywords)
    if call.name in _NOISE:
        return _noise(call)
    handled = _SPECIAL[call.name](call) if call.name in _SPECIAL else None
    return _public(call) if handled is None else handled[0]


class _Call:
    def __init__(
        self, recorder: Recorder, method: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self.recorder, self.method, self.name = recorder, method, method.__name__
        self.arguments, self.keywords = arguments, keywords
        self.generator = method.__self__
        self.is_python = isinstance(self.generator, random.Random)

    def __call__(self) -> Any:
        return self.recorder.unheard(self.method, *self.arguments, **self.keywords)

    def named(self, **defaults: Any) -> dict[str, Any]:
        """The leading parameters, however they were passed."""
        given = dict(zip(defaults, self.arguments, strict=False)) | self.keywords
        return {name: given.get(name, default) for name, default in defaults.items()}


def _noise(call: _Call) -> Any:
    kind, defaults = _NOISE[call.name]
    if call.is_python and call.name == "uniform":
        defaults = {"a": 0.0, "b": 1.0}
    result, given = call(), call.named(**defaults)
    center, scale = [0.0, *given.values()][-2:] if given else (0.0, 1.0)
    if kind == UNIFORM:
        scale = np.subtract(scale, center)
    return call.recorder.noise(result, Law(kind), center, 1 / scale if "lambd" in given else scale)


def _geometric(call: _Call) -> tuple[Any] | None:
    stop = np.unique(call.named(p=None)["p"])
    if len(stop) != 1 or not 0 < stop[0] < 1:
        return None
    return (call.recorder.noise(call(), Law(GEOMETRIC, -1 / math.log1p(-stop[0]))),)


def _multivariate_normal(call: _Call) -> tuple[Any] | None:
    mean, covariance = map(np.asarray, call.named(mean=None, cov=None).values())
    if covariance.ndim != 2 or np.count_nonzero(covariance) > np.count_nonzero(
        covariance.diagonal()
    ):
        return None
    return (call.recorder.noise(call(), Law(GAUSSIAN), mean, np.sqrt(covariance.diagonal())),)


def log_chances(weights: Any) -> Array:
    weights = np.asarray(weights, float)
    with np.errstate(all="ignore"):
        chances = weights / weights.sum(axis=-1, keepdims=True)
        return np.asarray(np.log(np.where(chances > 1e-300, chances, 0)))


def labels_of(options: Any) -> list[Any] | None:
    """The options, if they are distinct plain values that can be matched between two runs."""
    labels = options.tolist() if isinstance(options, np.ndarray) else list(options)
    is_plain = all(isinstance(label, str | int | float) for label in labels)
    return labels if is_plain and len(set(labels)) == len(labels) else None


def _choice(call: _Call) -> tuple[Any] | None:
    if call.is_python:
        options = call.named(seq=())["seq"]
        if not 0 < len(options) <= _MOST_OPTIONS:
            return None
        pick = call.recorder.unheard(call.method, range(len(options)))
        return (options[_uniformly(call, len(options), pick)],)
    given = call.named(a=None, size=None, replace=True, p=None)
    options, weights = np.asarray(given.pop("a")), given["p"]
    count = len(options) if options.ndim else int(options)
    if call.keywords.get("axis") or (weights is None and (given["size"] or count > _MOST_OPTIONS)):
        return None
    picks = call.recorder.unheard(call.method, count, **given)
    if np.size(picks) == 0 or (weights is None and np.ndim(picks)):
        return None
    if weights is None:
        chosen: Any = np.array(_uniformly(call, count, picks))
    else:
        labels = labels_of(options) if options.ndim == 1 else None
        logs, chosen = log_chances(weights), []
        if given["replace"]:
            floor = 1e-30 if getattr(weights, "dtype", None) == np.float32 else 0
            chosen = call.recorder.choose("choice", logs, picks, labels, floor=floor)
        for pick in () if given["replace"] else np.ravel(picks):
            left = np.array(weights, float)
            left[chosen] = 0
            pick = pick if left[pick] else left.argmax()
            chosen += call.recorder.choose("choice", log_chances(left), pick, labels).tolist()
    picks = refilled(picks, np.asarray(chosen))
    return (options[picks] if options.ndim else picks,)


def _choices(call: _Call) -> tuple[Any] | None:
    options, weights = call.named(population=(), weights=None).values()
    if (running := call.keywords.get("cum_weights")) is not None:
        weights = np.diff(running, prepend=0)
    if weights is None:
        return None
    weights = list(weights)
    count = call.keywords.get("k", 1)
    picks = call.recorder.unheard(call.method, range(len(options)), weights, k=count)
    logs, floor = log_chances(weights), 0 if running is None else COARSE
    picks = call.recorder.choose("choice", logs, picks, labels_of(options), floor=floor)
    return ([options[pick] for pick in picks],)


def _integer(call: _Call) -> tuple[Any] | None:
    if call.keywords or not all(isinstance(end, int | np.integer) for end in call.arguments):
        return None
    if not 0 < len(call.arguments) < 3:
        return None
    low, high = (0, *call.arguments)[-2:]
    count = int(high) - int(low) + (call.is_python and call.name == "randint")
    if count > _MOST_OPTIONS:
        return None
    result = call()
    return (type(result)(low + _uniformly(call, count, result - low)),)


def _uniformly(call: _Call, count: int, pick: Any) -> int:
    return int(call.recorder.choose("uniform choice", np.full(count, -math.log(count)), pick)[0])


def _binomial(call: _Call) -> tuple[Any] | None:
    trials, chance = call.named(n=1, p=0.5).values()
    if np.any(np.asarray(trials) != 1):
        return None
    result = call()
    chance = np.broadcast_to(chance, np.shape(result)).ravel()
    picks = call.recorder.choose("coin", log_chances(np.stack([1 - chance, chance], 1)), result)
    return (refilled(result, picks),)


def _multinomial(call: _Call) -> tuple[Any] | None:
    trials, chances, size = call.named(n=None, pvals=None, size=None).values()
    if np.ndim(trials) or trials != 1 or size is not None or np.ndim(chances) != 1:
        return None
    result = call()
    (pick,) = call.recorder.choose("choice", log_chances(chances), result.argmax())
    return (refilled(result, np.arange(len(result)) == pick),)


_SPECIAL: dict[str, Callable[[_Call], tuple[Any] | None]] = {
    "geometric": _geometric,
    "multivariate_normal": _multivariate_normal,
    "choice": _choice,
    "choices": _choices,
    "multinomial": _multinomial,
    **dict.fromkeys(["binomial", "binomialvariate"], _binomial),
    **dict.fromkeys(["integers", "randint", "randrange"], _integer),
}


def _public(call: _Call) -> Any:
    recorder, given = call.recorder, [*call.arguments, *call.keywords.values()]
    picks = call.name in _REORDERING | _INTEGERS
    if picks:
        # What is picked from may differ without harm: only its size decides the draw.
        sizes = [len(v) if hasattr(v, "__len__") else v for v in given if v is not None]
        parameters: Any = None
    else:
        arrays = (numbers(value) for value in given)
        parameters = np.concatenate([[], *(a.ravel() for a in arrays if a is not None)])
        sizes = given
    sizes = [int(size) for size in sizes if isinstance(size, int | np.integer)]
    if isinstance(call.generator, random.SystemRandom):
        call.generator = random.Random(recorder.rng.bytes(16))  # It has no state to go back to.
        call.method = getattr(call.generator, call.name)
    selects = picks or call.name in _COUNTS
    state = recorder.public(call.name, parameters, sizes, selects, _state(call.generator))
    with _rewound(call.generator, state):
        result = call()
    return result if picks else recorder.noise(result, Law(OTHER))


def _state(generator: Any, state: Any = None) -> Any:
    """Reads the generator's state, or sets it."""
    if isinstance(generator, random.Random):
        return generator.getstate() if state is None else generator.setstate(state)
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False) if state is None else generator.set_state(state)
    if state is not None:
        generator.bit_generator.state = state
    return generator.bit_generator.state


@contextlib.contextmanager
def _rewound(generator: Any, state: Any) -> Iterator[None]:
    if state is None:
        yield
        return
    present = _state(generator)
    _state(generator, state)
    try:
        yield
    finally:
        _state(generator, present)


def scipy_gumbel(recorder: Recorder, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """SciPy draws its other laws from NumPy's samplers, but this one by its quantile function."""
    return recorder.noise(recorder.unheard(method, *arguments, **keywords), Law(GUMBEL))
