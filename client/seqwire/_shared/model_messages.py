"""A model's inputs and outputs on the wire."""

from seqwire._shared.onnx_files import Port
from seqwire._shared.wire import DTYPES
from seqwire.v1 import model_pb2 as pb


def encode_port(port: Port) -> pb.Port:
    sizes = [
        pb.Dimension(name=each) if isinstance(each, str) else pb.Dimension(size=each)
        for each in port.shape or ()
    ]
    dtype = DTYPES.number(port.dtype)
    return pb.Port(name=port.name, dtype=dtype, shape=sizes, any_shape=port.shape is None)


def decode_port(message: pb.Port) -> Port:
    shape = None if message.any_shape else tuple(each.name or each.size for each in message.shape)
    return Port(message.name, DTYPES.name(message.dtype, "dtype"), shape)
