"""Typed messages as bytes: a JSON header, then raw buffers. Decoding runs no code that the bytes name."""

import math
import struct
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)

PROTOCOL = 2
"""Rises whenever a message, a statistic or a step changes its meaning."""

_PREFIX = struct.Struct("<HI")
_ALIGNMENT = 8
SMALLEST_NUMBER, LARGEST_NUMBER = 1e-30, 1e30
"""In a query's arrays. Smaller ones count as 0, and larger ones are refused."""
_BORROWED = 2**16
"""A buffer of this many bytes or more is decoded as a view of its message, which it keeps in memory."""


class Malformed(ValueError):
    """The bytes are not the message that was expected."""


class OtherProtocol(Malformed):
    def __init__(self, version: int) -> None:
        super().__init__(f"protocol version {version}")
        self.version = version


class Model(BaseModel):
    """Anything that travels."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Result(Model):
    """The value of a statistic. At a site it may overflow, and an error would tell the coordinator so."""

    model_config = ConfigDict(allow_inf_nan=True)


def _put(data: bytes | memoryview, info: SerializationInfo) -> tuple[int, int]:
    assert info.context is not None
    buffers, start = info.context["buffers"], info.context["size"]
    buffers += [data, bytes(-len(data) % _ALIGNMENT)]
    info.context["size"] += len(data) + len(buffers[-1])
    return start, len(data)


def _take(place: Any, info: ValidationInfo) -> bytes:
    if info.context is None:
        return bytes(place)
    start, size = place
    if not 0 <= start <= start + size <= len(info.context["body"]):
        raise ValueError("a buffer lies outside the message")
    buffer = info.context["body"][start : start + size]
    return buffer if size >= _BORROWED else bytes(buffer)


def _put_array(array: NDArray[np.float64], info: SerializationInfo) -> tuple[Any, ...]:
    return array.shape, _put(array.astype("<f8", copy=False).ravel().view(np.uint8).data, info)


def _take_array(value: Any, info: ValidationInfo) -> NDArray[np.float64]:
    if info.context is not None:
        shape, place = value
        value = _finite(np.frombuffer(_take(place, info), "<f8").reshape(shape))
    return np.asarray(value, dtype=np.float64)


def _finite(array: NDArray[np.float64]) -> NDArray[np.float64]:
    if not np.isfinite(array).all():
        raise ValueError("an array is not finite")
    return array


def _with_axes(count: int) -> AfterValidator:
    def check(array: NDArray[np.float64]) -> NDArray[np.float64]:
        if array.ndim != count:
            raise ValueError(f"an array has {array.ndim} axes, and needs {count}")
        sizes = np.abs(array)
        if not sizes.max(initial=0) <= LARGEST_NUMBER:
            raise ValueError(f"an array is not within ±{LARGEST_NUMBER:g}")
        is_tiny = (sizes > 0) & (sizes < SMALLEST_NUMBER)
        return np.where(is_tiny, 0.0, array) if is_tiny.any() else array

    return AfterValidator(check)


Blob = Annotated[bytes, PlainValidator(_take), PlainSerializer(_put)]
Array = Annotated[NDArray[np.float64], PlainValidator(_take_array), PlainSerializer(_put_array)]
Vector = Annotated[Array, _with_axes(1)]
Matrix = Annotated[Array, _with_axes(2)]
Matrices = Annotated[Array, _with_axes(3)]
"""Queries use these three. An array with one axis more could broadcast over participants, and so address each one."""
Layout = dict[str, tuple[int, ...]]
"""The shape of each field of a model whose fields are all numbers or arrays."""

M = TypeVar("M", bound=BaseModel)


def encode(message: BaseModel) -> bytes:
    context: dict[str, Any] = {"buffers": [], "size": 0}
    header = message.model_dump_json(context=context).encode()
    header += b" " * (-(_PREFIX.size + len(header)) % _ALIGNMENT)
    return b"".join([_PREFIX.pack(PROTOCOL, len(header)), header, *context["buffers"]])


def decode(kind: type[M], data: bytes | bytearray, **context: Any) -> M:
    if len(data) < _PREFIX.size:
        raise Malformed("too short")
    version, size = _PREFIX.unpack_from(data)
    if version != PROTOCOL:
        raise OtherProtocol(version)
    end, view = _PREFIX.size + size, memoryview(data).toreadonly()
    try:
        return kind.model_validate_json(bytes(view[_PREFIX.size : end]), context={"body": view[end:], **context})
    except (ValueError, TypeError) as error:
        raise Malformed(f"not a valid {kind.__name__}") from error


def flatten(numbers: Model) -> tuple[Layout, NDArray[np.float64]]:
    arrays = {name: np.asarray(value, dtype=np.float64) for name, value in numbers}
    return {name: array.shape for name, array in arrays.items()}, np.concatenate([*arrays.values()], axis=None)


def size_of(layout: Layout) -> int:
    return sum(map(math.prod, layout.values()))


def unflatten(kind: type[M], layout: Layout, values: NDArray[np.float64]) -> M:
    fields, start = {}, 0
    _finite(values)
    for name, shape in layout.items():
        array = values[start : start + math.prod(shape)].reshape(shape)
        fields[name] = array if shape else float(array)
        start += array.size
    return kind(**fields)
