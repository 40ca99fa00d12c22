"""Vectors of floats for kernels, and an exponential and a logarithm that are compiled in line.

LLVM maps a vector to whatever registers the processor has, so this is portable. A vector has LANES floats. A *strip* is
a longer one, whose parts keep the processor busy while each waits for its last result. Both take `+ - * /` with their
own kind and with numbers. The functions here exist only inside kernels, and check no bounds. They read and write an
array at an index, a number or a tuple, and along its last axis from there.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce, wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4  # longer vectors would not fit the registers
STRIP = 4 * LANES
EXP_FLOOR = -708.0  # the exponential of anything lower is too small for a normal float

Vector = Any
Code = Any  # an LLVM value or builder

_FUSE = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector{lanes}")
        self.code = ir.VectorType(ir.DoubleType(), lanes)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.code)


_vector, _strip = _VectorType(LANES), _VectorType(STRIP)
register_model(_VectorType)(_VectorModel)


def _vector_among(kinds: Any) -> Any:
    """The one vector type among some types, or None."""
    vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
    if len(vectors) > 1:
        raise TypeError("vectors and strips do not mix")
    return vectors.pop() if vectors else None


def _define(function: Any, result: Callable[[Any], Any]) -> None:
    """Tell numba the type of a call from its arguments' types, where None means that it is not ours."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return None if result(kinds) is None else result(kinds)(*kinds)

    infer_global(function, types.Function(Typing))


def _lower(emit: Callable[..., Code], context: Any, builder: Code, signature: Any, values: Any) -> Code:
    """Call `emit` with each array and its index as one address, and numbers as vectors if any vector is involved."""
    vector = _vector_among((signature.return_type, *signature.args))
    given, operands = zip(signature.args, values, strict=True), []
    for kind, value in given:
        if isinstance(kind, types.Array):
            value = _address(context, builder, kind, value, *next(given))
        elif kind != vector:
            value = context.cast(builder, value, kind, types.float64)
            value = _spread(builder, value, vector.code) if vector else value
        operands.append(value)
    return emit(builder, *operands) or context.get_dummy_value()


def _address(context: Any, builder: Code, kind: Any, array: Code, index_kind: Any, index: Code) -> Code:
    several = isinstance(index_kind, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True) if several else [(index, index_kind)]
    indices = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    if len(indices) != kind.ndim:
        raise TypeError(f"cannot index {kind} with {index_kind}")
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), indices)


def _pointer(builder: Code, address: Code, kind: Code) -> Code:
    if address.type.pointee != ir.DoubleType():
        raise TypeError("only arrays of float64 hold vectors")
    return builder.bitcast(address, kind.as_pointer())


def _keep_rolled(builder: Code) -> None:
    """Stop LLVM from unrolling the loops around here, which would only slow the compilation. It adds no instruction."""
    marker = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.sideeffect")
    builder.call(marker, [], attrs=("convergent",))


def _spread(builder: Code, number: Code, kind: Code) -> Code:
    first = builder.insert_element(kind(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * kind.count)


def _shuffle(builder: Code, left: Code, right: Code, lanes: Iterable[int]) -> Code:
    """The given lanes of two vectors laid end to end."""
    chosen = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(chosen))(chosen))


def _like_arguments(kinds: Any) -> Any:
    return _vector_among(kinds) or types.float64


def _instruction(result: Any = _like_arguments) -> Callable[[Callable[..., Code]], Callable[..., Any]]:
    """Make a function that writes LLVM code callable in kernels. `result` is a type, or a rule for one."""

    def decorate(emit: Callable[..., Code]) -> Callable[..., Any]:
        @wraps(emit)
        def function(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only inside kernels")

        _define(function, (lambda kinds: result) if isinstance(result, types.Type) else result)
        lower_builtin(function, types.VarArg(types.Any))(partial(_lower, emit))
        return function

    return decorate


def _define_operator(name: str, method: str) -> None:
    def emit(builder: Code, left: Code, right: Code) -> Code:
        return getattr(builder, method)(left, right, flags=_FUSE)

    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        _define(function, _vector_among)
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
    """load(array, index): LANES consecutive elements."""
    return builder.load(_pointer(builder, address, _vector.code), align=8)


@_instruction(_strip)
def splat_strip(builder: Code, number: Code) -> Code:
    """splat_strip(number): the number in every lane of a strip."""
    return number


@_instruction(_strip)
def load_strip(builder: Code, address: Code) -> Code:
    """load_strip(array, index): STRIP consecutive elements."""
    _keep_rolled(builder)
    return builder.load(_pointer(builder, address, _strip.code), align=8)


@_instruction(lambda kinds: kinds[0].dtype)
def element(builder: Code, address: Code) -> Code:
    """element(array, index): one element, without the test for a negative index that `array[index]` makes."""
    _keep_rolled(builder)
    return builder.load(address)


@_instruction(types.none)
def store(builder: Code, address: Code, value: Code) -> None:
    """store(array, index, value): overwrite an element with a number, or consecutive ones with a vector."""
    builder.store(value, _pointer(builder, address, value.type), align=8)


def _fold(builder: Code, value: Code, lanes: int) -> Code:
    """Add a vector's halves until this many lanes are left."""
    while (half := value.type.count // 2) >= lanes:
        value = builder.fadd(*(_shuffle(builder, value, value, range(first, first + half)) for first in (0, half)))
    return value


@_instruction(types.float64)
def total(builder: Code, value: Code) -> Code:
    """total(vector): the sum of the lanes, in a fixed order."""
    return builder.extract_element(_fold(builder, value, 1), ir.IntType(32)(0))


@_instruction(types.none)
def add_totals(builder: Code, address: Code, *values: Code) -> None:
    """add_totals(array, index, *vectors): add the totals of 1, 2 or 4 vectors to as many consecutive elements."""
    sums, lanes = [_fold(builder, value, LANES) for value in values], range(LANES)
    step = 1
    while len(sums) > 1:  # each round interleaves two vectors while it halves them
        low = [lane - step + LANES if lane & step else lane for lane in lanes]
        high = [lane + step for lane in low]
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [builder.fadd(_shuffle(builder, *pair, low), _shuffle(builder, *pair, high)) for pair in pairs]
        step *= 2
    totals = _fold(builder, sums[0], len(values))
    target = _pointer(builder, address, totals.type)
    builder.store(builder.fadd(builder.load(target, align=8), totals), target, align=8)


@_instruction()
def maximum(builder: Code, left: Code, right: Code) -> Code:
    """maximum(left, right): the greater, and `right` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_instruction()
def where_less(builder: Code, left: Code, right: Code, then: Code, otherwise: Code) -> Code:
    """where_less(left, right, then, otherwise): `then` where left < right, and `otherwise` elsewhere or at NaN."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _constant(kind: Code, number: float) -> Code:
    return kind([kind.element(number)] * kind.count) if isinstance(kind, ir.VectorType) else kind(number)


def _integers(kind: Code) -> Code:
    """The integer type that holds the bits of a float or a vector."""
    return ir.VectorType(ir.IntType(64), kind.count) if isinstance(kind, ir.VectorType) else ir.IntType(64)


def _fused(builder: Code, *operands: Code) -> Code:
    """a * b + c as one call, which a kernel's fast-math flags cannot reorder."""
    kind = operands[0].type
    name = "llvm.fmuladd." + (f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64")
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
    return builder.call(function, operands, fastmath=_FUSE)


def _polynomial(builder: Code, x: Code, coefficients: list[float]) -> Code:
    """Horner's rule, on the odd and the even powers apart so that neither waits for the other."""
    square, halves = builder.fmul(x, x, flags=_FUSE), []
    for part in coefficients[1::2], coefficients[2::2]:
        terms = [_constant(x.type, coefficient) for coefficient in reversed(part)]
        halves.append(reduce(lambda value, term: _fused(builder, value, square, term), terms))
    return _fused(builder, _fused(builder, halves[1], x, halves[0]), x, _constant(x.type, coefficients[0]))


# log 2 in two parts. The first has 21 spare bits, so its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves the nearest whole number, as a biased exponent, in the low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
# Taylor's series, economised with Chebyshev polynomials to degree 11 on ±log(2) / 2.
_EXP_SERIES = [
    1.0,
    1.0,
    0.5000000000000019,
    0.16666666666666702,
    0.041666666666487974,
    0.00833333333330951,
    0.001388888895234707,
    0.00019841269909250933,
    2.480148544815057e-05,
    2.7557224927351636e-06,
    2.7632652169579545e-07,
    2.511487979608608e-08,
]
_LOG_SERIES = [2 / power for power in range(1, 21, 2)]


@_instruction()
def exp(builder: Code, x: Code, floor: Code = None) -> Code:
    """exp(x[, floor]) of a number or a vector up to 709, to rounding. It is 0 below the floor, never a denormal."""
    number, integers, fused = partial(_constant, x.type), _integers(x.type), partial(_fused, builder)
    rounded = fused(x, number(1 / math.log(2)), number(_ROUNDER))
    twos = builder.fsub(rounded, number(_ROUNDER), flags=_FUSE)
    rest = fused(twos, number(-_LOG2_LOW), fused(twos, number(-_LOG2_HIGH), x))
    scale = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), _constant(integers, 52)), x.type)
    value = builder.fmul(_polynomial(builder, rest, _EXP_SERIES), scale, flags=_FUSE)
    return builder.select(builder.fcmp_ordered("<", x, floor or number(EXP_FLOOR)), number(0.0), value)


@_instruction()
def log(builder: Code, x: Code) -> Code:
    """log(x) of a number or a vector of finite normal floats, to rounding. It is -inf at 0 and NaN below."""
    number, integers = partial(_constant, x.type), _integers(x.type)
    bits, shift = builder.bitcast(x, integers), _constant(integers, 52)
    twos = builder.ashr(builder.sub(bits, _constant(integers, _ROOT_HALF_BITS)), shift)
    rest = builder.bitcast(builder.sub(bits, builder.shl(twos, shift)), x.type)  # from √½ to √2
    ratio = builder.fdiv(builder.fsub(rest, number(1.0)), builder.fadd(rest, number(1.0)))  # log rest = 2 artanh ratio
    series = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), _LOG_SERIES))
    value = _fused(builder, builder.sitofp(twos, x.type), number(math.log(2)), series)
    undefined = builder.select(builder.fcmp_ordered("==", x, number(0.0)), number(-math.inf), number(math.nan))
    return builder.select(builder.fcmp_ordered(">", x, number(0.0)), value, undefined)
