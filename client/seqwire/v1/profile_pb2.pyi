from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StartProfile(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StopProfile(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Profile(_message.Message):
    __slots__ = ("operations",)
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    operations: _containers.RepeatedCompositeFieldContainer[OperationProfile]
    def __init__(self, operations: _Optional[_Iterable[_Union[OperationProfile, _Mapping]]] = ...) -> None: ...

class OperationProfile(_message.Message):
    __slots__ = ("operation", "calls", "device_seconds", "server_seconds", "sent_bytes", "received_bytes", "round_trips")
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SERVER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIPS_FIELD_NUMBER: _ClassVar[int]
    operation: str
    calls: int
    device_seconds: float
    server_seconds: float
    sent_bytes: int
    received_bytes: int
    round_trips: int
    def __init__(self, operation: _Optional[str] = ..., calls: _Optional[int] = ..., device_seconds: _Optional[float] = ..., server_seconds: _Optional[float] = ..., sent_bytes: _Optional[int] = ..., received_bytes: _Optional[int] = ..., round_trips: _Optional[int] = ...) -> None: ...
