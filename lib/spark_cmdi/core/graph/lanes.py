"""Sixteen float64 values that numba treats as one, so that the neighbour search serves sixteen queries at a time.

LLVM maps them onto whatever vector registers the machine has. Each operation is exactly its scalar IEEE one, so
results do not depend on the machine. All of these exist in compiled code only, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 16
intrinsic: Any = extending.intrinsic  # Callers do not pass the first parameter, which its annotation cannot say.
_REALS = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)


class LanesType(types.Type):
    pass


_lanes = LanesType("spark_cmdi.Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _REALS))


def _repeat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)([0] * WIDTH))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [builder.mul(args[1], args[1].type(WIDTH))]), _REALS.as_pointer())


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(_REALS, [_REALS] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), args)


@intrinsic
def load(typing: Any, matrix: Any, row: Any) -> Any:
    """A row of a C-ordered (rows, WIDTH) float64 matrix."""
    return _lanes(matrix, types.int64), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(typing: Any, matrix: Any, row: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.none(matrix, types.int64, _lanes), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One value in every lane."""
    return _lanes(types.float64), lambda context, builder, signature, args: _repeat(builder, args[0], _REALS)


@intrinsic
def below(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which a < b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(_lanes, _lanes), emit


@intrinsic
def tagged(typing: Any, values: Any, mask: Any, tag: Any) -> Any:
    """The values with their lowest bits, those of `mask`, replaced by `tag`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept = builder.and_(builder.bitcast(args[0], _WORDS), _repeat(builder, builder.not_(args[1]), _WORDS))
        return builder.bitcast(builder.or_(kept, _repeat(builder, args[2], _WORDS)), _REALS)

    return _lanes(_lanes, types.int64, types.int64), emit


@intrinsic
def magnitude(typing: Any, values: Any) -> Any:
    return _lanes(_lanes), lambda context, builder, signature, args: _call(builder, "fabs", *args)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def lanewise(typing: Any, a: Any, b: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda context, builder, signature, args: emit(builder, *args)

    return intrinsic(lanewise)


lesser = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
power = _binary(lambda builder, a, b: _call(builder, "pow", a, b))
differs = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), _REALS))


def _arithmetic(symbol: Any, instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if a == b == _lanes else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")
