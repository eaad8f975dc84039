"""A row of float32 values held in vector registers, as a numba type.

numba vectorizes long loops only. Those of the kernels are as short as the rank, and run 3 to 8
times faster than a plain `njit` loop when the whole row is a few LLVM vectors.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, register_model

REGISTER_WIDTH = 8  # LLVM splits these where the CPU's registers are narrower
_REGISTER = ir.VectorType(ir.FloatType(), REGISTER_WIDTH)
_FLAGS = ("reassoc", "contract", "nsz")

# Threads share the kernels. A division by zero gives infinity, which the solver then rejects.
kernel = njit(nogil=True, error_model="numpy")
# Its own type hints count the typing context among the arguments that a caller passes.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """The numba type of `count` registers."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_REGISTER, lanes.count))


@intrinsic(prefer_literal=True)
def load(_typing: Any, table: Any, row: Any, width: Any) -> Any:
    """Read a row of a C-ordered table. Its `width` is a constant multiple of REGISTER_WIDTH."""
    lanes = Lanes(width.literal_value // REGISTER_WIDTH)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        pointers = _pointers(context, builder, table, lanes, *values[:2])
        return _pack(builder, (builder.load(pointer, align=4) for pointer in pointers))

    return lanes(table, types.intp, width), generate


@intrinsic
def store(_typing: Any, table: Any, row: Any, lanes: Any) -> Any:
    """Write a row of a C-ordered table that is as wide as `lanes`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        for index, pointer in enumerate(_pointers(context, builder, table, lanes, *values[:2])):
            builder.store(builder.extract_value(values[2], index), pointer, align=4)

    return types.void(table, types.intp, lanes), generate


@intrinsic
def quotient(_typing: Any, number: Any, lanes: Any) -> Any:
    """Return number / lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        above, registers = _broadcast(builder, values[0]), cgutils.unpack_tuple(builder, values[1])
        return _pack(builder, (builder.fdiv(above, register) for register in registers))

    return lanes(types.float32, lanes), generate


@intrinsic
def add_product(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    """Return total + left * right, lane by lane."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        rows = zip(*(cgutils.unpack_tuple(builder, lanes) for lanes in values), strict=True)
        return _pack(builder, (_multiply_add(builder, a, b, old) for old, a, b in rows))

    return total(total, left, right), generate


@intrinsic
def add_scaled(_typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """Return total + scale * lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        scales, pairs = _broadcast(builder, values[1]), _pairs(builder, values[0], values[2])
        return _pack(builder, (_multiply_add(builder, scales, new, old) for old, new in pairs))

    return lanes(total, types.float32, lanes), generate


@intrinsic
def dot(_typing: Any, left: Any, right: Any) -> Any:
    """Return the inner product of two rows."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        number, total = ir.FloatType(), _REGISTER(None)
        for pair in _pairs(builder, *values):
            total = _multiply_add(builder, *pair, total)
        add_up = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(number, [number, _REGISTER]),
            f"llvm.vector.reduce.fadd.v{REGISTER_WIDTH}f32",
        )
        return builder.call(add_up, [number(0), total], fastmath=_FLAGS)

    return types.float32(left, right), generate


def _broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_REGISTER(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), REGISTER_WIDTH)(None))


def _multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=_FLAGS), flags=_FLAGS)


def _pack(builder: Any, registers: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(registers))


def _pairs(builder: Any, left: Any, right: Any) -> Iterable[tuple[Any, Any]]:
    return zip(*(cgutils.unpack_tuple(builder, lanes) for lanes in (left, right)), strict=True)


def _pointers(context: Any, builder: Any, table: Any, lanes: Lanes, array: Any, row: Any) -> Any:
    data = context.make_array(table)(context, builder, array).data
    registers = builder.bitcast(data, _REGISTER.as_pointer())
    first = builder.gep(registers, [builder.mul(row, row.type(lanes.count))])
    return [builder.gep(first, [row.type(index)]) for index in range(lanes.count)]
