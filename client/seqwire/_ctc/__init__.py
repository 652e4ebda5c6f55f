"""Connectionist temporal classification. Pickles of its results name this module."""

from seqwire._ctc.results import Alignment, Hypothesis, Span

__all__ = ["Alignment", "Hypothesis", "Span"]
