"""Writes the two lists of Matrix's members from the code: the manual's and the protocol's.

`make stubs` runs it. With --check it writes nothing, and fails if either list is stale.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from seqwire import Matrix, Vector
from seqwire._matrix.call import Members
from seqwire._shared.rules.matrices import SIGNATURES
from seqwire._shared.rules.signatures import Parameter, Signature

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/matrix-members.md"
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

PROTO_HEAD = """\
// The members that MatrixCall can name. Generated from the client's rules by `make stubs`.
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


def shape(axes: str) -> str:
    return f"[{', '.join(axes)}]"


def spelled(parameter: Parameter) -> str:
    kind, axes = parameter.kind, parameter.axes
    if kind in ("elements", "references"):
        return kind + shape(axes[0])
    prefix = {"dense": "", "indexes": "int", "ranges": "int", "general": "dense or sparse"}
    return prefix.get(kind, kind) + (shape(axes) if axes else "")


def call(signature: Signature) -> str:
    parts = [f"{name}: {spelled(each)}" for name, each in signature.parameters.items()]
    if signature.axes != "RC":
        parts.insert(0, f"self: {shape(signature.axes)}")
    text = f"({', '.join([*parts, *signature.scalars])})"
    if result := signature.result:
        text += f" -> {result.dtype or ''}{shape(result.axes)}"
    return text


def overloads(name: str) -> list[Signature]:
    return [signature for (member, _), signature in SIGNATURES.items() if member == name]


def python_call(method: Callable[..., object], signature: Signature | None) -> str:
    """The operands with their shapes, then the other arguments as the method takes them."""
    given = {
        name: each
        for name, each in (signature.parameters if signature else {}).items()
        if each.axes
    }
    parts, keywords = [f"{name}: {spelled(each)}" for name, each in given.items()], []
    for name, parameter in list(inspect.signature(method).parameters.items())[1:]:
        if name not in given and parameter.default is not None:
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            (keywords if parameter.kind is parameter.KEYWORD_ONLY else parts).append(name + default)
    return f"({', '.join(parts + ['*', *keywords] * bool(keywords))})"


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
            text += " The matrix is square." * any(each.axes == "RR" for each in signatures)
            lines.append(f"| `{kaldi_name(name)}` | {ours} | {text} |")
        lines.append("")
    return "\n".join(lines)


def proto() -> str:
    """A member keeps its number for good, and a new one takes the next."""
    known = re.findall(r"MATRIX_MEMBER_(\w+) = [1-9]", PROTO.read_text())
    names = dict.fromkeys([*map(str.lower, known), *(name for name, _ in SIGNATURES)])
    lines = []
    for number, name in enumerate(names, 1):
        method = getattr(Matrix, name, None) or getattr(Vector, name)
        text = formula(method).replace("; in new storage if its shape differs", "")
        for comment in [*map(call, overloads(name)), text]:
            lines += textwrap.wrap(comment, 100, initial_indent="  // ", subsequent_indent="  // ")
        lines.append(f"  MATRIX_MEMBER_{name.upper()} = {number};")
    return PROTO_HEAD + "\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    for path, content in [(PAGE, page()), (PROTO, proto())]:
        if "--check" not in sys.argv:
            path.write_text(content)
        elif path.read_text() != content:
            sys.exit(f"{path.name} is stale: run 'make stubs'.")
