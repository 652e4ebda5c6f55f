"""Recurrent layers. Pickles of their state name this module."""

from seqwire._rnn.state import RnnBackendState, RnnSlot

__all__ = ["RnnBackendState", "RnnSlot"]
