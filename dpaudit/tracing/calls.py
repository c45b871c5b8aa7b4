"""Which calls in traced code matter: samplers, and the functions that noise passes through."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from dpaudit.serialization.datasets import get_frame_library
from dpaudit.tracing import places, samplers
from dpaudit.tracing.cells import numbers
from dpaudit.tracing.laws import UNIFORM
from dpaudit.tracing.recorder import Recorder

REBOUND: dict[int, Any] = {}
"""The stand-in for each patched function, by its id, for methods that were bound beforehand."""

# The types of the functions and methods of Python and NumPy.
_FUNCTIONS = {BuiltinFunctionType, FunctionType, MethodType, np.ufunc, type, type(np.sum)}
_FUNCTIONS.add(type(np.random.default_rng().normal))


def wrapped(recorder: Recorder, function: Any) -> Any:
    """What traced code calls in place of `function`."""
    kind = type(function)
    if kind is functools.partial:
        inner = wrapped(recorder, function.func)
        if inner is not function.func:
            return functools.partial(inner, *function.args, **function.keywords)
    elif kind in _FUNCTIONS:
        name = getattr(function, "__name__", "")
        if name in _WATCHED and (stand_in := _stand_in(recorder, function, name)):
            function = stand_in
        elif kind is MethodType and id(function.__func__) in REBOUND:
            function = MethodType(REBOUND[id(function.__func__)], function.__self__)
        if recorder.plan.is_logged and kind is not type and name not in _READ_THEIR_CALLER:
            return functools.partial(_logged, recorder, function)
    return function


def _stand_in(recorder: Recorder, function: Any, name: str) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, samplers.GENERATORS):
        is_sampler = name in samplers.NAMES
        return functools.partial(samplers.sample, recorder, function) if is_sampler else None
    if name in ("sample", "shuffle") and get_frame_library(owner) == "polars":
        return functools.partial(_entropy, recorder, function, (owner,))
    if name == "_rvs":
        is_gumbel = getattr(owner, "name", "") == "gumbel_r"
        return functools.partial(samplers.scipy_gumbel, recorder, function) if is_gumbel else None
    handler = _HANDLERS.get(name)
    # A generator expression may draw the first noise while it is being summed.
    if handler is None or not (recorder.tape.draws or name in ("sum", "fsum", "mean", *_ENTROPY)):
        return None
    code = getattr(function, "__code__", None)
    if code is not None and places.package_of(code.co_filename) is None:
        return None
    leading = (owner,) if hasattr(owner, "shape") else ()
    return functools.partial(handler, recorder, function, leading)


def _logged(recorder: Recorder, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    result = function(*arguments, **keywords)
    recorder.log(result)
    return result


def _total(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    is_plain = not leading and getattr(function, "__module__", "") in _PLAIN_MODULES
    if is_plain and arguments and (isinstance(arguments[0], Iterator) or _is_view(arguments[0])):
        arguments = (list(arguments[0]), *arguments[1:])
    if function is sum and len(arguments) + len(keywords) == 2 and recorder.tape.draws:
        terms, start = (*arguments, *keywords.values())
        if numbers(start) is not None:
            total = _total(recorder, sum, (), terms)
            return recorder.arithmetic.binary(operator.add, start, total)
    result = function(*arguments, **keywords)
    if not recorder.tape.draws or not (leading or arguments):
        return result
    operand, *rest = (*leading, *arguments)
    by_rows = is_plain or hasattr(operand, "columns")
    axis = keywords.get("axis", rest[0] if rest else 0 if by_rows else None)
    return recorder.arithmetic.total(result, operand, axis, "mean" in function.__name__)


def _is_view(value: Any) -> bool:
    return type(value).__name__ == "dict_values"


def _binary(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    operands = *leading, *arguments
    if len(operands) != 2 or keywords:
        return function(*arguments, **keywords)
    call = (lambda _, right: function(right)) if leading else function
    return recorder.arithmetic.binary(call, operands[0], operands[1], _OPERATORS[function.__name__])


def _conversion(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    result = function(*arguments, **keywords)
    operands = *leading, *arguments
    if not operands or result is operands[0]:
        return result
    return recorder.arithmetic.converted(result, operands[0], function.__name__ in _ROUNDING)


def _extreme(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    result = function(*arguments, **keywords)
    if not recorder.tape.draws:
        return result
    name, operands = function.__name__, [*leading, *arguments]
    if name == "clip" and len(operands) == 3:
        value, low, high = operands
        ends = -math.inf if low is None else low, math.inf if high is None else high
        return recorder.arithmetic.clipped(result, value, *ends)
    if len(operands) == 2 and name in ("min", "max", "minimum", "maximum") and not leading:
        value, end = operands[:: 1 if recorder.arithmetic.bare(operands[0]) is not None else -1]
        if numbers(end) is not None:
            ends = (-math.inf, end) if name.startswith("min") else (end, math.inf)
            return recorder.arithmetic.clipped(result, value, *ends)
    if name in _RANKING:
        recorder.round += 1
        return result
    for operand in operands[:2]:
        recorder.arithmetic.examine(operand)
    return result


def _lookup(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    """A uniform draw that is looked up in running sums is a choice that is not understood."""
    operands, tape = [*leading, *arguments][:2], recorder.tape
    for value, levels in (operands, operands[::-1]) if len(operands) == 2 else ():
        found, sums = recorder.arithmetic.index.find(value), numbers(levels)
        if found is None or sums is None:
            continue
        if recorder.roles.laws[tape.cells.law[found.flat[0]]].kind == UNIFORM:
            recorder.public("a uniform draw", sums.astype(float), [found.size], True)
    return function(*arguments, **keywords)


def _entropy(
    recorder: Recorder, function: Any, leading: tuple[Any, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    """These cannot be replayed. Whether that matters shows in a replay on the same dataset."""
    recorder.public(function.__name__, None, [len(f) for f in leading if hasattr(f, "shape")], True)
    return function(*arguments, **keywords)


_ENTROPY = ("urandom", "getrandom", "randbelow", "token_bytes", "token_hex", "uuid4")
_PLAIN_MODULES = ("builtins", "math", "statistics")
_OPERATORS = {
    "add": operator.add,
    **dict.fromkeys(["subtract", "sub"], operator.sub),
    **dict.fromkeys(["multiply", "mul"], operator.mul),
    **dict.fromkeys(["divide", "truediv"], operator.truediv),
}
_ROUNDING = {"round", "rint", "around", "floor", "ceil"}
_CONVERSIONS = {"int", "float", "int64", "float64", "float32", "astype", "item", "tolist", "list"}
_CONVERSIONS |= {"array", "asarray", "reshape", "ravel", "copy", "Series", "DataFrame", "to_numpy"}
_RANKING = {"max", "min", "argmax", "argmin", "idxmax", "idxmin", "argsort", "sorted", "nlargest"}
_EXAMINING = {"clip", "minimum", "maximum", "abs", "absolute", "fabs", "norm", "sign", "std"}
_HANDLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["sum", "fsum", "mean", "fmean"], _total),
    **dict.fromkeys(_ENTROPY, _entropy),
    **dict.fromkeys(_OPERATORS, _binary),
    **dict.fromkeys(_ROUNDING | _CONVERSIONS, _conversion),
    **dict.fromkeys(_RANKING | _EXAMINING, _extreme),
    **dict.fromkeys(["searchsorted", "digitize", "bisect_left", "bisect_right"], _lookup),
}
_WATCHED = frozenset([*_HANDLERS, *samplers.NAMES, "_rvs"])
_READ_THEIR_CALLER = {"locals", "globals", "vars", "dir", "eval", "exec", "_getframe", "query"}
