"""The table's operations, on the device's tensors: `ops.add(a, b)`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from seqwire._link import Handle
from seqwire._link.waiting import finish_now
from seqwire._shared.checks import FLOATS, ITEM_BYTES
from seqwire._shared.framing import header
from seqwire._shared.layout import Layout
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.formulas import whole_numbers
from seqwire._shared.operations.parameters import ATTRIBUTES, Number, Parameter
from seqwire._tensor.encoding import encode
from seqwire._tensor.host import HostArray
from seqwire._tensor.references import Resident
from seqwire._tensor.tensor import Tensor
from seqwire._tensor.uploads import dispatched
from seqwire.torch._device import memory
from seqwire.torch._device.memory import Allocation
from seqwire.torch._device.state import DEVICE_TYPE, STATE, THREAD, uncacheable
from seqwire.torch._device.traces import send_call
from seqwire.v1.call_pb2 import Call

_BYTES = "uint8"  # The type as which PyTorch copies a storage.


class _Operations:
    """Tensors are the device's. A NumPy array travels with the call, and so does a number.

    A function returns its result, or a tuple of several. With `out`, it returns that.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = vars(self)[name] = functools.partial(_call, TABLE[name])
        return function


ops = _Operations()


def native(tensor: torch.Tensor, written: bool = False) -> Tensor:
    """The same memory, for the rest of the client. Calls on it are not cached."""
    uncacheable()
    operand = _resident(tensor, written)
    return Tensor(operand._held(), operand.shape, operand.dtype, operand._layout)


def from_native(tensor: Resident) -> torch.Tensor:
    """A new result of the rest of the client, which nothing else may write to."""
    uncacheable()
    assert tensor._layout is None
    return memory.whole(tensor._held(), tensor.shape, tensor.dtype)


def become(target: torch.Tensor, make: Callable[[], torch.Tensor]) -> bool:
    """If the target is all of an allocation that is yet to be made, let a new tensor be that.

    `make` gives the values, contiguous, with the target's axes in `memory.axis_order`.
    """
    allocation = memory.allocation_of(target)
    is_all = target.nbytes == allocation.nbytes and memory.is_dense(target) and not target.is_neg()
    if allocation.handle or not is_all:
        return False
    made = memory.allocation_of(make())
    allocation.handle, allocation.form = made.handle, made.form
    return True


def resize(allocation: Allocation, nbytes: int) -> None:
    """Grow it, and keep its bytes."""
    uncacheable()
    if allocation.form:
        old, dtype = _all_of(allocation), allocation.form[1]
        new = _make("zeros", shape=(-(-nbytes // ITEM_BYTES[dtype]),), dtype=dtype)
        start = Resident(new._held(), old.shape, dtype, Layout.dense(old.shape))
        _send(TABLE["copy"], {"target": start, "source": old})
        _replace(allocation, new)
    allocation.nbytes = nbytes


def _call(operation: Operation, *given: Any, **options: Any) -> Any:
    arguments = dict(zip(operation.parameters, given), **options)  # noqa: B905
    parameters, out = operation.parameters, arguments.get("out")
    common = next(
        (
            memory.dtype_name(value.dtype)
            for name, value in arguments.items()
            if isinstance(value, torch.Tensor) and not parameters[name].own_type
        ),
        None,
    )
    # The written one first, since it may change the type of an allocation that others share.
    for name in sorted(arguments, key=lambda name: name != operation.writes):
        if (value := arguments[name]) is not None:
            written = name == operation.writes
            arguments[name] = _argument(name, parameters[name], value, common, written)
    results = [
        each and memory.whole(each._held(), each.shape, each.dtype)
        for each in _send(operation, arguments)
    ]
    return out if out is not None else results[0] if len(results) == 1 else tuple(results) or None


def _argument(name: str, parameter: Parameter, value: Any, dtype: Any, written: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return _resident(value, written)
    if isinstance(value, torch.dtype):
        return memory.dtype_name(value)
    if parameter.kind in ATTRIBUTES:
        return parameter.attribute(name, value)
    if parameter.kind == "tensors":
        return [_resident(each, written) for each in value]
    if parameter.numbers and dtype and not isinstance(value, np.ndarray):
        if dtype in FLOATS:
            return Number(float(value))
        if (limits := whole_numbers(dtype))[0] <= value <= limits[1]:
            return Number(int(value))
    if isinstance(value, np.ndarray):
        dtype = value.dtype.name
    array = dispatched(STATE.link, HostArray(name, value, dtype))
    if isinstance(array, Resident):
        uncacheable()
    return array


def _resident(tensor: torch.Tensor, written: bool) -> Resident:
    allocation, dtype = memory.allocation_of(tensor), memory.dtype_name(tensor.dtype)
    layout = memory.layout_of(tensor)
    if tensor.is_neg():
        raise NotImplementedError(f"the {DEVICE_TYPE} device has no negated views")
    if written and 0 in layout.strides and layout.overlaps_itself():
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )
    if allocation.form is None:  # Zeros, since the server's memory has held others' data.
        count = -(-allocation.nbytes // ITEM_BYTES[dtype])
        shape = layout.shape if layout.size == count else (count,)
        allocation.take(_make("zeros", shape=shape, dtype=dtype)._held(), shape, dtype)
    base = _all_of(allocation)
    if base.dtype != dtype:
        was_bytes, base = base.dtype == _BYTES, _make("bitcast", source=base, dtype=dtype)
        if written or was_bytes:
            _replace(allocation, base)
    if layout.shape == base.shape and tensor.is_contiguous() and not layout.offset:
        return base
    return Resident(base._held(), layout.shape, dtype, layout)


def _all_of(allocation: Allocation) -> Resident:
    assert allocation.form
    assert allocation.handle
    shape, dtype, serial = allocation.form
    if serial != STATE.serial:
        raise RuntimeError("this tensor belongs to a session that the device no longer uses")
    return Resident(allocation.handle, shape, dtype)


def _replace(allocation: Allocation, copy: Resident) -> None:
    """Wait for the copy first: if it is skipped after a failure, the values must stay."""
    uncacheable()
    finish_now(STATE.link.sync())
    allocation.take(copy._held(), copy.shape, copy.dtype)


def _make(name: str, **arguments: Any) -> Resident:
    result = _send(TABLE[name], arguments)[0]
    assert result
    return result


def _send(operation: Operation, arguments: dict[str, Any]) -> list[Resident | None]:
    link, made = STATE.link, operation.check(operation.complete(arguments))[1]
    described: list[Any] = made
    results = [each and Resident(Handle(link), *each) for each in described]
    pieces = encode(operation, arguments)
    if results:
        handles = b"".join([each._held().encoded if each else b"\0" for each in results])
        pieces.append(header(Call.RESULTS_FIELD_NUMBER, len(handles)) + handles)
    if THREAD.recording is None:
        send_call(b"".join(pieces))
    else:
        THREAD.recording.add(pieces, (arguments, results))
    return results
