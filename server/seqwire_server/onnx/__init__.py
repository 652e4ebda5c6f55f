"""ONNX graphs as plans.

`reading` turns a file into a `Graph`. For inputs of some shapes, `tracing` lowers its nodes to
`values` by the functions in `operators`, the `passes` rewrite those, `scheduling` makes calls of
them, and `building` makes a plan of the calls. A `Runner` keeps the plans.
"""

from seqwire_server.onnx.graph import Graph
from seqwire_server.onnx.model import Model
from seqwire_server.onnx.reading import read_graph
from seqwire_server.onnx.runner import Runner
from seqwire_server.onnx.sequences import SequenceRunner

__all__ = ["Graph", "Model", "Runner", "SequenceRunner", "read_graph"]
