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
"""The first bytes of a message: the version of the protocol, and the length of the header."""
_ALIGNMENT = 8
SMALLEST_NUMBER = 1e-30
"""In a query's arrays, a number that is nearer to zero counts as 0."""
LARGEST_NUMBER = 1e30
"""A query with a larger number in an array is refused."""
_BORROWED = 2**16
"""A buffer of this many bytes or more is decoded as a view of its message, which it keeps in memory."""
_COARSE_TYPES = {1: "|i1", 2: "<i2", 4: "<f4", 8: "<f8"}


class Malformed(ValueError):
    """The bytes are not the message that was expected."""


class OtherProtocol(Malformed):
    """The other side runs a release of fedaudit with another version of the protocol."""

    def __init__(self, version: int) -> None:
        super().__init__(f"protocol version {version}")
        self.version = version


class Model(BaseModel):
    """Anything that travels."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Result(Model):
    """The value of a statistic. A subclass has a field of type ``float`` or ``Array`` for each part of it.

    A sum over sites is taken field by field. Unlike other models it accepts values that are not finite: at a site a
    statistic may overflow, and an error would tell the coordinator so.
    """

    model_config = ConfigDict(allow_inf_nan=True)


def _put(data: bytes | memoryview, info: SerializationInfo) -> tuple[int, int]:
    """Append a buffer to the body of the message. The header gets its start and its length."""
    assert info.context is not None
    start = info.context["size"]
    padding = bytes(-len(data) % _ALIGNMENT)
    info.context["buffers"] += [data, padding]
    info.context["size"] += len(data) + len(padding)
    return start, len(data)


def _take(place: Any, info: ValidationInfo) -> bytes:
    """The buffer at this place in the body. Outside ``decode`` there is no context, and ``place`` is the bytes."""
    if info.context is None:
        return bytes(place)
    start, size = place
    if not 0 <= start <= start + size <= len(info.context["body"]):
        raise ValueError("a buffer lies outside the message")
    buffer = info.context["body"][start : start + size]
    return buffer if size >= _BORROWED else bytes(buffer)


def _put_array(array: NDArray[np.float64], info: SerializationInfo) -> tuple[Any, ...]:
    as_bytes = array.astype("<f8", copy=False).ravel().view(np.uint8)
    return array.shape, _put(as_bytes.data, info)


def _take_array(value: Any, info: ValidationInfo) -> NDArray[np.float64]:
    if info.context is not None:
        shape, place = value
        value = _finite(np.frombuffer(_take(place, info), "<f8").reshape(shape))
    return np.asarray(value, dtype=np.float64)


def _put_coarse(array: NDArray[Any], info: SerializationInfo) -> tuple[Any, ...]:
    as_bytes = array.astype(_COARSE_TYPES[array.itemsize], copy=False).ravel().view(np.uint8)
    return array.shape, _put(as_bytes.data, info)


def _take_coarse(value: Any, info: ValidationInfo) -> NDArray[Any]:
    """On the wire, the number of bytes for each value tells its type."""
    if info.context is None:
        array = np.asarray(value)
        return array if array.dtype.str in _COARSE_TYPES.values() else array.astype(np.float64)
    shape, place = value
    buffer = _take(place, info)
    bytes_each = len(buffer) // max(math.prod(map(int, shape)), 1)
    return np.frombuffer(buffer, _COARSE_TYPES.get(bytes_each, "<f8")).reshape(shape)


def _finite(array: NDArray[np.float64]) -> NDArray[np.float64]:
    if not np.isfinite(array).all():
        raise ValueError("an array is not finite")
    return array


def _with_axes(count: int) -> AfterValidator:
    """The check of an array in a query: its number of axes, and the size of its numbers."""

    def check(array: NDArray[np.float64]) -> NDArray[np.float64]:
        if array.ndim != count:
            raise ValueError(f"an array has {array.ndim} axes, and needs {count}")
        if array.dtype.kind == "i":
            return array  # of one or two bytes, so neither tiny nor large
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
CoarseMatrix = Annotated[NDArray[Any], PlainValidator(_take_coarse), PlainSerializer(_put_coarse), _with_axes(2)]
"""A ``Matrix`` that keeps its type if that is int8, int16 or float32, and then travels in fewer bytes.

It is for directions, which are only ever multiplied with features. That product is taken in 64-bit floats.
"""
Layout = dict[str, tuple[int, ...]]
"""The shape of each field of a model whose fields are all numbers or arrays."""

M = TypeVar("M", bound=BaseModel)


def encode(message: BaseModel) -> bytes:
    """The bytes of a message. The same message always gives the same bytes, so they can be hashed."""
    context: dict[str, Any] = {"buffers": [], "size": 0}
    header = message.model_dump_json(context=context).encode()
    header += b" " * (-(_PREFIX.size + len(header)) % _ALIGNMENT)
    return b"".join([_PREFIX.pack(PROTOCOL, len(header)), header, *context["buffers"]])


def decode(kind: type[M], data: bytes | bytearray, **context: Any) -> M:
    """The message that these bytes hold.

    Parameters
    ----------
    kind
        The type of message that is expected.
    data
        What ``encode`` made at the other side.
    **context
        For a query, ``views``: those that the node knows, by their keys.

    Raises
    ------
    Malformed
        If the bytes are anything else.
    """
    if len(data) < _PREFIX.size:
        raise Malformed("too short")
    version, size = _PREFIX.unpack_from(data)
    if version != PROTOCOL:
        raise OtherProtocol(version)
    after_prefix = memoryview(data).toreadonly()[_PREFIX.size :]
    header = bytes(after_prefix[:size])
    body = after_prefix[size:]
    try:
        return kind.model_validate_json(header, context={"body": body, **context})
    except (ValueError, TypeError) as error:
        raise Malformed(f"not a valid {kind.__name__}") from error


def flatten(numbers: Model) -> tuple[Layout, NDArray[np.float64]]:
    """The shape of each field of a result, and all its values in one vector."""
    arrays = {name: np.asarray(value, dtype=np.float64) for name, value in numbers}
    layout = {name: array.shape for name, array in arrays.items()}
    return layout, np.concatenate(list(arrays.values()), axis=None)


def size_of(layout: Layout) -> int:
    """How many values a result of these shapes has."""
    return sum(map(math.prod, layout.values()))


def unflatten(kind: type[M], layout: Layout, values: NDArray[np.float64]) -> M:
    """The result that ``flatten`` took apart. Raises ``ValueError`` if a value is not finite."""
    _finite(values)
    fields = {}
    start = 0
    for name, shape in layout.items():
        array = values[start : start + math.prod(shape)].reshape(shape)
        fields[name] = array if shape else float(array)
        start += array.size
    return kind(**fields)
