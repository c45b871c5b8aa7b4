"""Copies of code objects that report their calls and their arithmetic, and otherwise do the same.

It works on bytecode, so it needs no source and keeps every line number.
"""

import operator
from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from bytecode import BinaryOp, Bytecode, Instr, Label

_OPERATORS = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUBTRACT: operator.sub,
    BinaryOp.MULTIPLY: operator.mul,
    BinaryOp.TRUE_DIVIDE: operator.truediv,
    BinaryOp.INPLACE_ADD: operator.iadd,
    BinaryOp.INPLACE_SUBTRACT: operator.isub,
    BinaryOp.INPLACE_MULTIPLY: operator.imul,
    BinaryOp.INPLACE_TRUE_DIVIDE: operator.itruediv,
}
_COMPARISONS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}
_NEVER_DRAW = {"min", "max", "abs", "len", "int", "float", "round", "range", "isinstance", "str"}


class Listener(Protocol):
    def callee(self, function: Any) -> Any:
        """What to call in place of this function."""

    def operation(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        """The result of an operator."""


class Switch(list[Listener]):
    """Holds the listener, if there is one. Rewritten code tests it with a single instruction."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


CALLS, OPERATIONS = Switch(), Switch()


class _Call:
    __slots__ = ()

    def __matmul__(self, function: Any) -> Any:
        return CALLS[0].callee(function) if CALLS else function


class _Operation:
    __slots__ = ("function",)

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __matmul__(self, operands: tuple[Any, Any]) -> Any:
        if OPERATIONS:
            return OPERATIONS[0].operation(self.function, *operands)
        return self.function(*operands)


_CALL = _Call()


def is_rewritten(code: CodeType) -> bool:
    return any(constant is _CALL or constant is OPERATIONS for constant in code.co_consts)


def rewritten(code: CodeType) -> CodeType:
    """The same code, and the code inside it, with each call and operator passed to the listener."""
    original = Bytecode.from_code(code)
    items: list[Any] = []
    plain: set[tuple[int | None, int | None]] = set()
    for item in original:
        if not isinstance(item, Instr):
            items.append(item)
            continue
        # A call starts in the source where its function's name does.
        start = item.lineno, getattr(item.location, "col_offset", None)
        is_plain = start in plain and start[1] is not None
        if item.name == "LOAD_GLOBAL" and item.arg[1] in _NEVER_DRAW:  # type: ignore[index, operator]
            plain.add(start)
        elif item.name.startswith(("CALL", "LOAD_ATTR")):
            plain.discard(start)
        before, after = _around(item)
        if is_plain and item.name == "CALL":
            skip = Label()
            before = [*_unless_noise(skip), *before, skip]
        items += [*_placed(before, item), item, *_placed(after, item)]
    original.clear()
    original.extend(items)
    return original.to_code()


def _placed(items: list[Any], place: Instr) -> list[Any]:
    return [Instr(*i, location=place.location) if isinstance(i, tuple) else i for i in items]


def _around(instruction: Instr) -> tuple[list[Any], list[Any]]:
    """What goes before and after an instruction, which may itself be changed."""
    name, argument = instruction.name, instruction.arg
    if name == "LOAD_CONST" and isinstance(argument, CodeType):
        instruction.arg = rewritten(argument)
    elif name == "LOAD_ATTR" and isinstance(argument, tuple) and argument[0]:
        # A bound method tells the listener whose it is.
        instruction.set("LOAD_ATTR", (False, argument[1]))
        return [], [("PUSH_NULL",)]
    elif (depth := _callee_depth(name, argument)) is not None:
        return [("SWAP", depth), *_handed_to(_CALL), ("SWAP", depth)], []
    elif name == "BINARY_OP" and argument in _OPERATORS:
        return _diverted(_OPERATORS[argument], [])  # type: ignore[index]
    elif name == "COMPARE_OP" and (symbol := getattr(argument, "name", ""))[:2] in _COMPARISONS:
        return _diverted(_COMPARISONS[symbol[:2]], [("TO_BOOL",)] if "CAST" in symbol else [])
    return [], []


def _callee_depth(name: str, argument: Any) -> int | None:
    """How far down the stack a call's function is, counted from 1."""
    if name == "CALL_FUNCTION_EX":
        return 4
    return int(argument) + 2 + (name == "CALL_KW") if name in ("CALL", "CALL_KW") else None


def _handed_to(hook: object) -> list[Any]:
    # An operator is the one way to call something that every version of Python spells alike.
    return [("LOAD_CONST", hook), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)]


def _diverted(function: Callable[[Any, Any], Any], cast: list[Any]) -> tuple[list[Any], list[Any]]:
    plain, end = Label(), Label()
    divert = [("BUILD_TUPLE", 2), *_handed_to(_Operation(function)), *cast, ("JUMP_FORWARD", end)]
    return [*_unless_noise(plain), *divert, plain], [end]


def _unless_noise(target: Label) -> list[Any]:
    """Jumps there until the first noise is drawn, so that the work before that is hardly slowed."""
    return [("LOAD_CONST", OPERATIONS), ("TO_BOOL",), ("POP_JUMP_IF_FALSE", target)]
