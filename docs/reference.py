"""Writes the lists of operations from the table: the manual's four, and the protocol's of members.

`make stubs` runs it. With --check it writes nothing, and fails if a list is stale.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import torch_reference
from seqwire import Matrix, Vector
from seqwire._matrix.call import Members
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.matrix.members import MEMBERS, positional
from seqwire._shared.operations.parameters import spelled
from seqwire_server.onnx.operators import OPERATORS

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/matrix-members.md"
ONNX = ROOT / "docs/onnx.md"
OPERATIONS = ROOT / "docs/operations.md"
TORCH = ROOT / "docs/pytorch-operations.md"
PROTO = ROOT / "protos/seqwire/v1/matrix_member.proto"

IRREGULAR = {
    "maximum": "Max",
    "minimum": "Min",
    "assign": "operator=",
    "diff_softmax_per_row": "DiffSoftmaxPerRow",
    "diff_log_softmax_per_row": "DiffLogSoftmaxPerRow",
}

PAGE_HEAD = """\
# Kaldi's names and ours

Generated from the code by `make stubs`. [Matrices](matrices.md) has the rules that all members
share. The matrix has R rows and C columns, and another letter is any size that agrees throughout
a call.

| Kaldi | seqwire |
|---|---|
| `CuMatrix(rows, cols)` | `gpu.matrix(rows, cols)` |
| `CuMatrix(other)` | `gpu.tensor(other)` |
| `CuSparseMatrix`, `CuBlockMatrix` | `gpu.sparse(...)`, `gpu.block_diagonal(blocks)` |
| `CuSpMatrix`, `CuTpMatrix` | `gpu.symmetric(a)`, `gpu.triangular(a)` |
| `kTrans` | `.T` on the operand |
| `operator()(r, c)` | `m[r, c]` |
| `CopyToMat`, `Mat` | `m.numpy()` |
| `Data`, `RowData(i)` | No address crosses the wire: use `m.row(i)`, or `(m, i)` as a reference |
"""

OPERATIONS_HEAD = """\
# Operations

Generated from the table of operations by `make stubs`. Any language calls one by its name, with the
protocol's [`Call`](protocol.md#calling-an-operation). A [member](matrix-members.md) of `Matrix` is
the operation `matrix.MEMBER`, and `GetInfo` lists them all.

A letter stands for one size throughout a call, `*` for the same leading axes, and `...` for any
shape. The operands of an elementwise operation broadcast by NumPy's rule. Operands have one type,
apart from masks and indexes: nothing is promoted. With `out`, the result goes there, and no new
tensor is made. Sums and half types are computed in at least float32. An operation along an axis
takes at most 2^31 - 1 lines, of at most so many elements.
"""
OPERATIONS_PLAIN = """\
## On tensors

These are the functions of `gpu.ops`. They take tensors of any strides, and array-likes, which get
the type of the first tensor among the operands, or else of the first array.

```python
import seqwire

with seqwire.connect() as gpu:
    x = gpu.tensor([[1, 2, 4]], "float32")
    y = gpu.ops.softmax(gpu.ops.gelu(gpu.ops.layer_norm(x)))
    print(gpu.ops.sum(gpu.ops.less(y, 0.5)).item())  # 2
```
"""
OPERATIONS_OBJECTS = """\
## On layers, descriptors and optimisers

In Python these are the methods of [those objects](api.md).
"""

PROTO_HEAD = """\
// The members that MatrixCall can name. Generated from the table of operations by `make stubs`.
//
// `self` is the target, of shape [R, C] unless stated. Another letter is any size that agrees
// throughout a call. `*` is by element and `@` is the matrix product. What a member returns is
// the call's result; an int32 with no axes is 1 for yes and 0 for no. Repeated targets add up.
syntax = "proto3";

package seqwire.v1;

option csharp_namespace = "Seqwire.V1";
option go_package = "example.com/seqwire/v1;seqwirev1";
option java_multiple_files = true;
option java_package = "seqwire.v1";

enum MatrixMember {
  // Refused: there is no default.
  MATRIX_MEMBER_UNSPECIFIED = 0;
"""


def kaldi_name(name: str) -> str:
    return IRREGULAR.get(name) or name.replace("softmax", "soft_max").title().replace("_", "")


def formula(method: object) -> str:
    return (inspect.getdoc(method) or "").splitlines()[0]


def call(operation: Operation) -> str:
    """As MatrixCall takes it."""
    parameters = operation.parameters
    names = ["self"] * (parameters["self"].axes != "RC") + positional(operation)
    parts = [f"{name}: {parameters[name]}" for name in names]
    parts += [name for name in ("alpha", "beta") if name in parameters and name not in names]
    gives = (f" -> {each.dtype or ''}{spelled(each.axes)}" for each in operation.results.values())
    return f"({', '.join(parts)}){''.join(gives)}"


def overloads(name: str) -> list[Operation]:
    return [operation for (member, _), operation in MEMBERS.items() if member == name]


def python_call(method: Callable[..., object], operation: Operation | None) -> str:
    """The operands with their shapes, then the other arguments as the method takes them."""
    given = (
        {name: operation.parameters[name] for name in positional(operation)} if operation else {}
    )
    given = {name: each for name, each in given.items() if each.axes}
    parts, keywords = [f"{name}: {each}" for name, each in given.items()], []
    for name, parameter in list(inspect.signature(method).parameters.items())[1:]:
        if name not in given and parameter.default is not None:
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            (keywords if parameter.kind is parameter.KEYWORD_ONLY else parts).append(name + default)
    return f"({', '.join(parts + ['*', *keywords] * bool(keywords))})"


def operations() -> str:
    lines = [OPERATIONS_HEAD]
    for head, plain in [(OPERATIONS_PLAIN, True), (OPERATIONS_OBJECTS, False)]:
        lines += [head, "| operation | computes |", "|---|---|"]
        for name, each in sorted(TABLE.items()):
            if each.is_plain if plain else each.takes_objects:
                cells = (
                    f"`{name}{each.signature()}`",
                    " ".join(each.doc.split()).replace("*", "\\*"),
                )
                lines.append("| {} | {} |".format(*(cell.replace("|", "\\|") for cell in cells)))
        lines.append("")
    return "\n".join(lines)


def page() -> str:
    lines = [PAGE_HEAD]
    topics = [each for each in Matrix.__mro__ if issubclass(each, Members) and each is not Members]
    for topic in [*topics, Vector]:
        lines += [f"## {topic.__name__}", "", "| Kaldi | seqwire | Formula |", "|---|---|---|"]
        for name, method in vars(topic).items():
            if name.startswith("_") or name == "T":
                continue
            signatures = overloads(name)
            calls = (
                [python_call(method, each) for each in signatures or [None]]
                if callable(method)
                else [""]
            )
            ours = "<br>".join(f"`{name}{each}`" for each in calls)
            text = formula(method).replace("*", "\\*")
            text += " The matrix is square." * any(
                each.parameters["self"].axes == "RR" for each in signatures
            )
            lines.append(f"| `{kaldi_name(name)}` | {ours} | {text} |")
        lines.append("")
    return "\n".join(lines)


def proto() -> str:
    """A member keeps its number for good, and a new one takes the next."""
    known = re.findall(r"MATRIX_MEMBER_(\w+) = [1-9]", PROTO.read_text())
    names = dict.fromkeys([*map(str.lower, known), *(name for name, _ in MEMBERS)])
    lines = []
    for number, name in enumerate(names, 1):
        method = getattr(Matrix, name, None) or getattr(Vector, name)
        text = formula(method).replace("; in new storage if its shape differs", "")
        for comment in [*map(call, overloads(name)), text]:
            lines += textwrap.wrap(comment, 100, initial_indent="  // ", subsequent_indent="  // ")
        lines.append(f"  MATRIX_MEMBER_{name.upper()} = {number};")
    return PROTO_HEAD + "\n".join(lines) + "\n}\n"


def onnx_page() -> str:
    """Only its end is written here."""
    head, mark, _ = ONNX.read_text().partition("<!-- operators -->")
    return f"{head}{mark}\n\n{textwrap.fill(', '.join(sorted(OPERATORS)), 100)}\n"


if __name__ == "__main__":
    pages = {PAGE: page(), PROTO: proto(), OPERATIONS: operations(), TORCH: torch_reference.page()}
    for path, content in (pages | {ONNX: onnx_page()}).items():
        if "--check" not in sys.argv:
            path.write_text(content)
        elif path.read_text() != content:
            sys.exit(f"{path.name} is stale: run 'make stubs'.")
