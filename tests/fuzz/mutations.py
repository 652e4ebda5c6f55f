"""Changes to any message, made by its descriptor, and to any bytes."""

import math
import struct

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError, Message

# None is both long and within the quota: those would be honest work that only takes time.
INTEGERS = (
    *(0, 0, 1, 2, 3, 7, 64, 255, 256, 257, -1, -1, -2),
    *(2**24, 2**31 - 1, 2**31, 2**32, 2**48, 2**61, 2**63 - 1, 2**64 - 1, -(2**31), -(2**63)),
)
REALS = (0, -0.0, 1, -1, 0.5, 2, 1e-45, 5e-324, 3e38, 1e308, -1e308, math.inf, -math.inf, math.nan)
STRINGS = ("", "weight", "bias", "weight_ih_l0", "\0", "%s{0}\n", "é" * 3000)
RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}
ELEMENTS = (  # To write over a tensor's.
    *(struct.pack(code, x) for code in ("<e", "<f", "<d") for x in (math.nan, math.inf, -math.inf)),
    *(struct.pack("<i", x) for x in (0, -1, -2, 1, 5, 33, 2**31 - 1, -(2**31))),
    *(struct.pack("<q", x) for x in (-1, 2**32, 2**63 - 1, -(2**63))),
)
UNKNOWN_FIELD = b"\xfa\x7f\x03abc"
MAX_DEPTH = 4


class Mutator:
    """Messages of the types in `spared` are left as they are."""

    def __init__(self, rng, spared=()):
        self._rng, self._spared = rng, spared

    def mutate(self, message):
        """Change one field somewhere within the message, most often one that is set."""
        parts = list(self.parts(message))
        present = [(part, field) for part in parts for field, _ in part.ListFields()]
        part, chance = self._rng.choice(parts), self._rng.random()
        if chance < 0.8 and present:
            self._change(*self._rng.choice(present))
        elif chance < 0.97 and part.DESCRIPTOR.fields:
            self._change(part, self._rng.choice(part.DESCRIPTOR.fields))
        else:
            part.MergeFromString(UNKNOWN_FIELD)

    def invent(self, message, depth=0):
        """Fill a message from nothing but its descriptor."""
        message.SetInParent()
        fields = list(message.DESCRIPTOR.fields)
        if depth < MAX_DEPTH and not isinstance(message, self._spared):
            for field in self._rng.sample(fields, min(len(fields), self._rng.randint(1, 6))):
                self._change(message, field, depth + 1)

    def garble(self, message):
        """Damage a message's bytes, if some damage leaves them a message."""
        for _ in range(10):
            try:
                message.CopyFrom(message.FromString(self.corrupt(message.SerializeToString())))
            except DecodeError:
                continue
            return

    def corrupt(self, data):
        rng, at = self._rng, self._rng.randint(0, len(data))
        noise = rng.randbytes(rng.choice((1, 1, 2, 8)))
        return rng.choice(
            [
                data[:at],
                data[:at] + noise + data[at:],
                data[:at] + noise + data[at + len(noise) :],
                data[:at] + b"\xff" * 11 + data[at:],
                data[:at] + data[rng.randint(0, len(data)) :],
            ]
        )

    def parts(self, message):
        yield message
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if isinstance(value, Message) else value:
                    if not isinstance(each, self._spared):
                        yield from self.parts(each)

    def _change(self, message, field, depth=0):
        rng, value = self._rng, getattr(message, field.name)
        if rng.random() < 0.1:
            message.ClearField(field.name)
        elif isinstance(value, Message):
            self.invent(value, depth)
        elif not hasattr(value, "append"):
            setattr(message, field.name, self._scalar(field, value))
        elif not value and field.message_type:
            self.invent(value.add(), depth)
        elif not value:
            value.extend(self._scalar(field, 1) for _ in range(rng.randint(1, 3)))
        elif (chance := rng.random()) < 0.15:
            del value[rng.randrange(len(value))]
        elif chance < 0.3 or field.message_type:
            value.extend([rng.choice(value)] * rng.choice((1, 1, 9)))
        else:
            at = rng.randrange(len(value))
            value[at] = self._scalar(field, value[at])

    def _scalar(self, field, old):
        rng = self._rng
        if field.enum_type:
            known = [each.number for each in field.enum_type.values]
            is_known = rng.random() < 0.7 or field.enum_type.is_closed
            return rng.choice(known if is_known else [-1, max(known) + 1, 2**31 - 1])
        if field.cpp_type in RANGES:
            low, high = RANGES[field.cpp_type]
            near = old + 1, old - 1, -old, 2 * old, rng.randint(1, 12)  # Other handles, too.
            return min(high, max(low, rng.choice(near if rng.random() < 0.5 else INTEGERS)))
        if field.type == Field.TYPE_BYTES:
            return self._data(old if isinstance(old, bytes) else b"")
        if field.type == Field.TYPE_STRING:
            return rng.choice(STRINGS)
        return not old if field.type == Field.TYPE_BOOL else rng.choice(REALS)

    def _data(self, old):
        element = self._rng.choice(ELEMENTS)
        count, chance = len(old) // len(element), self._rng.random()
        if not count or chance < 0.2:
            return self.corrupt(old)
        if chance < 0.4:
            return (element * (count + 1))[: len(old)]
        at = self._rng.randrange(count) * len(element)
        return old[:at] + element + old[at + len(element) :]
