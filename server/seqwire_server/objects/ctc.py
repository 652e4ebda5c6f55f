"""A CTC descriptor, which runs the operations of `operations/ctc.py` on checked arguments."""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import nbytes
from seqwire._shared.operations.ctc import DESCRIPTOR, Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends import Array, ctc
from seqwire_server.objects.launches import Launch
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Value


class Descriptor(Resource):
    noun = DESCRIPTOR

    def __init__(self, settings: CtcSettings) -> None:
        self.settings = settings

    def loss(self, scope: Scope, x: Value, targets: Targets, reduction: str, grad: bool) -> Launch:
        workspace = ctc.workspace_bytes(scope.backend, self.settings, x, targets, grad)
        scope.memory.require(grad * nbytes(x.shape, x.dtype) + workspace)
        work = ctc.loss(scope.backend, self.settings, x, targets, reduction, grad)
        return Launch(work, [x], is_loss=True)

    def align(self, scope: Scope, x: Array, targets: Targets) -> tuple[Array, ...]:
        scope.memory.require(targets.cells() // 2)  # A few bits for each step of each path.
        return ctc.align(scope.backend, self.settings, x, targets)

    def decode(
        self, scope: Scope, x: Array, lengths: NDArray[np.int64], beam: int, nbest: int
    ) -> tuple[Array, ...]:
        return ctc.decode(scope.backend, self.settings, x, lengths, beam, nbest)
