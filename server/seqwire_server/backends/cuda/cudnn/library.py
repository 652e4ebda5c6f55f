"""cuDNN 9 through ctypes: the calls that seqwire uses, each with its types and a checked status."""

import ctypes
import functools
import math
import weakref
from typing import Any

import cupy
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from seqwire._shared.checks import MAX_SIZE, Shape
from seqwire.errors import UnsupportedError

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 9}

_ARGUMENTS = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int32,
    "z": ctypes.c_size_t,
    "f": ctypes.c_float,
    "q": ctypes.c_uint64,
}
_DESCRIPTORS = ("Tensor", "Dropout", "RNN", "RNNData", "CTCLoss")
_SIGNATURES = {
    **{f"{verb}{kind}Descriptor": "p" for verb in ("Create", "Destroy") for kind in _DESCRIPTORS},
    "Create": "p",
    "SetStream": "pp",
    "SetTensorNdDescriptor": "p ii pp",
    "SetDropoutDescriptor": "pp f pz q",
    "SetRNNDescriptor_v8": "p iiiii iii iiii p i",
    "SetRNNDataDescriptor": "p ii iii pp",
    "BuildRNNDynamic": "pp i",
    "GetRNNWeightSpaceSize": "pp p",
    "GetRNNWeightParams": "pp i zp i pp pp",
    "GetRNNTempSpaceSizes": "pp i p pp",
    "SetCTCLossDescriptor_v9": "p iii i",
    "GetCTCLossWorkspaceSize_v8": "p i p pp p",
    "CTCLoss_v8": "p i p pp ppp p pp zp",
    "RNNForward": "pp i p pp pp ppp ppp zp zp zp",
    "RNNBackwardData_v8": "pp p ppp pp pppp pppp zp zp zp",
    "RNNBackwardWeights_v8": "pp i p pp pp pp zp zp zp",
}
_NOT_SUPPORTED = range(3000, 4000)
_OUT_OF_MEMORY = (4003, 4004)


class Cudnn:
    """The library, and one handle that works on the present stream.

    Calling it with a function's name passes arrays and descriptors as their pointers.

    Attributes:
        fault: why it cannot be used, if its self-test failed. Every use begins with a "Create".
    """

    fault = ""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
        except (DynamicLibNotFoundError, OSError) as error:
            raise UnsupportedError("cuDNN 9 is not installed; a CUDA extra brings it") from error
        self._library.cudnnGetErrorString.restype = ctypes.c_char_p
        self._functions = {name: getattr(self._library, f"cudnn{name}") for name in _SIGNATURES}
        for name, letters in _SIGNATURES.items():
            self._functions[name].argtypes = [_ARGUMENTS[each] for each in letters if each != " "]
        self.handle = ctypes.c_void_p()
        self("Create", ctypes.byref(self.handle))
        self("SetStream", self.handle, cupy.cuda.get_current_stream().ptr)

    def __call__(self, name: str, *arguments: Any) -> None:
        if self.fault and name.startswith("Create"):
            raise UnsupportedError(f"cuDNN does not work on this GPU: {self.fault}")
        plain = (each.data.ptr if isinstance(each, cupy.ndarray) else each for each in arguments)
        if status := self._functions[name](*plain):
            text = f"cudnn{name} gave {self._library.cudnnGetErrorString(status).decode()}"
            if status in _NOT_SUPPORTED:
                raise UnsupportedError(text)
            raise (MemoryError if status in _OUT_OF_MEMORY else RuntimeError)(text)


class Descriptor(ctypes.c_void_p):
    """A descriptor of one of the kinds above, destroyed with this object."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        cudnn()(f"Create{kind}Descriptor", ctypes.byref(self))
        weakref.finalize(self, cudnn(), f"Destroy{kind}Descriptor", self.value).atexit = False


def tensor(dtype: str, shape: Shape) -> Descriptor:
    """The descriptor of a dense tensor with three axes."""
    descriptor, three = Descriptor("Tensor"), ctypes.c_int32 * 3
    if (size := math.prod(shape)) > MAX_SIZE:
        raise UnsupportedError(f"cuDNN takes at most {MAX_SIZE} elements here, not {size}")
    strides = three(shape[1] * shape[2], shape[2], 1)
    cudnn()("SetTensorNdDescriptor", descriptor, DATA_TYPES[dtype], 3, three(*shape), strides)
    return descriptor


cudnn = functools.cache(Cudnn)
