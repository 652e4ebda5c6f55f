"""Sending whole recordings to a served model: `Model.transcribe` and `Model.align`."""
