"""Vectors of eight floats for kernels, and an exponential that is compiled in line.

LLVM maps a vector to whatever registers the processor has, so this is portable. Vectors take `+ - * /` with each other
and with numbers. The functions here exist only inside kernels, and check no bounds. They read and write an array at
an index, a number or a tuple, and along its last axis from there.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 8
EXP_FLOOR = -708.0  # the exponential of anything lower is too small for a normal float

Vector = Any
Code = Any  # an LLVM value or builder

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType("Vector")
register_model(_VectorType)(_VectorModel)


def _define(function: Any, result: Callable[[Any], Any]) -> None:
    """Tell numba the type of a call from its arguments' types, where None means that it is not ours."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return None if result(kinds) is None else result(kinds)(*kinds)

    infer_global(function, types.Function(Typing))


def _lower(emit: Callable[..., Code], context: Any, builder: Code, signature: Any, values: Any) -> Code:
    """Call `emit` with each array and its index as one address, and numbers as vectors if any vector is involved."""
    wide = _vector in (signature.return_type, *signature.args)
    given, operands = zip(signature.args, values, strict=True), []
    for kind, value in given:
        if isinstance(kind, types.Array):
            value = _address(context, builder, kind, value, *next(given))
        elif kind != _vector:
            value = context.cast(builder, value, kind, types.float64)
            value = _spread(builder, value) if wide else value
        operands.append(value)
    return emit(builder, *operands) or context.get_dummy_value()


def _address(context: Any, builder: Code, kind: Any, array: Code, index_kind: Any, index: Code) -> Code:
    several = isinstance(index_kind, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True) if several else [(index, index_kind)]
    indices = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    if len(indices) != kind.ndim or kind.dtype != types.float64:
        raise TypeError(f"cannot index {kind} with {index_kind}")
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), indices)


def _spread(builder: Code, number: Code) -> Code:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _instruction(result: Any = None) -> Callable[[Callable[..., Code]], Callable[..., Any]]:
    """Make a function that writes LLVM code callable in kernels. By default it gives a vector if it is given one."""

    def decorate(emit: Callable[..., Code]) -> Callable[..., Any]:
        @wraps(emit)
        def function(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only inside kernels")

        _define(function, lambda kinds: result or (_vector if _vector in kinds else types.float64))
        lower_builtin(function, types.VarArg(types.Any))(partial(_lower, emit))
        return function

    return decorate


def _define_operator(name: str, method: str) -> None:
    def emit(builder: Code, left: Code, right: Code) -> Code:
        return getattr(builder, method)(left, right, flags=_FUSE)

    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        _define(function, lambda kinds: _vector if _vector in kinds else None)
        for pair in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(function, *pair)(partial(_lower, emit))


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(_name, _method)


@_instruction(_vector)
def splat(builder: Code, number: Code) -> Code:
    """splat(number): the number in every lane."""
    return number


@_instruction(_vector)
def load(builder: Code, address: Code) -> Code:
    """load(array, index): eight consecutive elements."""
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)


@_instruction(_vector)
def broadcast(builder: Code, address: Code) -> Code:
    """broadcast(array, index): one element in every lane."""
    return _spread(builder, builder.load(address))


@_instruction(types.none)
def store(builder: Code, address: Code, value: Code) -> None:
    """store(array, index, vector): overwrite eight consecutive elements."""
    builder.store(value, builder.bitcast(address, _VECTOR.as_pointer()), align=8)


@_instruction(types.float64)
def total(builder: Code, value: Code) -> Code:
    """total(vector): the sum of the lanes, in a fixed order."""
    width = LANES
    while width := width // 2:
        partners = ir.VectorType(ir.IntType(32), LANES)([lane ^ width for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, ir.IntType(32)(0))


@_instruction()
def maximum(builder: Code, left: Code, right: Code) -> Code:
    """maximum(left, right): the greater, and `right` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_instruction()
def where_less(builder: Code, left: Code, right: Code, then: Code, otherwise: Code) -> Code:
    """where_less(left, right, then, otherwise): `then` where left < right, and `otherwise` elsewhere or at NaN."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _constant(kind: Code, number: float) -> Code:
    return kind([kind.element(number)] * LANES) if isinstance(kind, ir.VectorType) else kind(number)


def _integers(value: Code) -> Code:
    """The integer type that holds a value's bits."""
    return ir.VectorType(ir.IntType(64), LANES) if value.type == _VECTOR else ir.IntType(64)


_LOG2_HIGH, _LOG2_LOW = (
    0.6931471803691238,
    1.9082149292705877e-10,
)  # the first has 21 spare bits, so multiples are exact
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves the nearest whole number, as a biased exponent, in the low bits
_EXP_SERIES = [1 / math.factorial(power) for power in range(14)]


@_instruction()
def exp(builder: Code, x: Code) -> Code:
    """exp(x) of a number or a vector up to 709, to rounding. It is 0 below EXP_FLOOR, never a slow denormal."""
    number, integers = partial(_constant, x.type), _integers(x)

    def fused(a: Code, b: Code, c: Code) -> Code:
        # A call, which unlike a product and a sum cannot be reordered under a kernel's fast-math flags.
        name = "llvm.fmuladd." + (f"v{LANES}f64" if x.type == _VECTOR else "f64")
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type] * 3), name)
        return builder.call(function, [a, b, c], fastmath=_FUSE)

    rounded = fused(x, number(1 / math.log(2)), number(_ROUNDER))
    twos = builder.fsub(rounded, number(_ROUNDER), flags=_FUSE)
    rest = fused(twos, number(-_LOG2_LOW), fused(twos, number(-_LOG2_HIGH), x))
    series = number(_EXP_SERIES[-1])
    for coefficient in reversed(_EXP_SERIES[:-1]):
        series = fused(series, rest, number(coefficient))
    scale = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), _constant(integers, 52)), x.type)
    vanishes = builder.fcmp_ordered("<", x, number(EXP_FLOOR))
    return builder.select(vanishes, number(0.0), builder.fmul(series, scale, flags=_FUSE))
