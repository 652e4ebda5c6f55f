"""Where PyTorch's samples cannot be compared as they stand, by the name of the samples' source.

Each module may have any of these, with the reason for each entry:

    OTHER_VALUES: names, or names with a type, for which no device can give the CPU's values.
    ON_THE_CPU: functions that put back on the CPU what PyTorch wants there. Each takes and gives
        the first argument, the rest, and the keywords.
    UNSUPPORTED: a stated limit of a listed operation, as words of its error.
    SLACK: factors on the tolerance, by type, where the CPU's own result is as far from float64's.
    IN_FLOAT64: types for which the oracle is the CPU in float64, since its own results in them are
        less accurate than the device's.
"""

from helpers.sample_exceptions import indexing, networks, sequences, tensors


def _all(name, found):
    for module in (indexing, networks, sequences, tensors):
        found.update(getattr(module, name, ()))
    return found


OTHER_VALUES = _all("OTHER_VALUES", set())
ON_THE_CPU, UNSUPPORTED, SLACK = (_all(name, {}) for name in ("ON_THE_CPU", "UNSUPPORTED", "SLACK"))
IN_FLOAT64 = _all("IN_FLOAT64", {})
