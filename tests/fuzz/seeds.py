"""Valid sequences that between them hold every command. Each adds to a `Script`."""

import dataclasses

import numpy as np
import onnx

from fuzz.calls import table_call
from fuzz.script import SIZES
from seqwire._shared import typed_commands
from seqwire._shared.settings import layers
from seqwire._shared.settings.optimizers import MOMENTS
from seqwire._shared.settings.rnn import BIASES, GATES, RnnSettings
from seqwire._shared.wire import ALGORITHMS, DTYPES, encode_settings
from seqwire.v1 import ctc_pb2, layer_pb2, rnn_pb2
from seqwire_server.plans.arguments import named_handles

FLOATS = ("float32", "float64", "float16", "bfloat16")

# One for each recurrent engine of a GPU: tensor cores, the general kernel, cuDNN, and a projection.
SMALL_RNNS = (
    RnnSettings(cell="lstm", input_size=3, hidden_size=5, bidirectional=True),
    RnnSettings(
        cell="gru", input_size=3, hidden_size=5, num_layers=2, dropout=0.5, precision="exact"
    ),
    RnnSettings(cell="lstm", input_size=3, hidden_size=257, batch_first=True, precision="exact"),
    RnnSettings(cell="lstm", input_size=3, hidden_size=5, bidirectional=True, proj_size=2),
)


def tensors(s):
    dtype, (a, b, c) = s.variant(*FLOATS), (s.size() for _ in range(3))
    result = s.handle()
    match s.pick("copy", "cast", "arithmetic", "matmul", "concatenate"):
        case "copy":
            s.run(zeros={"result": result, "shape": [a, b], "dtype": DTYPES.number(dtype)})
            s.run(copy={"target": {"handle": result}, "source": s.reals([b], dtype)})
        case "cast":
            wanted = DTYPES.number(s.variant("int32", "int64", *FLOATS))
            s.run(cast={"result": result, "source": s.reals([a, b], dtype), "dtype": wanted})
        case "arithmetic":
            terms = {"a": s.reals([a, 1, c], dtype), "b": s.reals([b, c], dtype)}
            s.run(arithmetic={"result": result, "operator": s.pick(1, 2, 3, 4), **terms})
        case "matmul":
            left, right = s.pick([a, b], [b], [s.size(), a, b]), s.pick([b, c], [b])
            s.run(matmul={"result": result, "a": s.reals(left, dtype), "b": s.reals(right, dtype)})
        case "concatenate":
            parts = [s.reals([a, width], dtype) for width in (b, c)]
            s.run(concatenate={"result": result, "parts": parts, "axis": s.pick(1, -1)})
    s.read(result)


def feedforward(s):
    dtype, rows, inner, outer = s.variant(*FLOATS), [s.size(), s.size()], s.size(1), s.size(1)
    inner, outer = min(inner, 2**31 - 1), min(outer, 2**31 - 1)
    match kind := s.pick("linear", "embedding", "dropout"):
        case "linear":
            settings = layers.LinearSettings(inner, outer, s.flag(), dtype)
            x = s.reals([*rows, inner], dtype)
        case "embedding":
            settings = layers.EmbeddingSettings(inner, outer, s.pick(None, -1), dtype)
            x = s.integers(rows, 0, inner - 1)
        case "dropout":
            settings = layers.DropoutSettings(s.pick(0, 0.5, 1))
            x = s.reals([*rows, outer], dtype)
    layer, parameters = _layer(s, kind, settings, getattr(layer_pb2, type(settings).__name__))
    made, dx = s.results("result_run", "result_y"), s.handle()
    s.run(layer_forward={"layer": layer, "x": x, "training": True, **made})
    dy = s.reals([*rows, outer], dtype)
    s.run(layer_backward={"run": made["result_run"], "dy": dy, "retain": s.flag(), "result_dx": dx})
    s.read(made["result_y"])
    if parameters:
        _optimize(s, [({"handle": p["value"]}, {"handle": p["gradient"]}) for p in parameters])


def recurrent(s):
    settings = s.pick(*SMALL_RNNS) if s.small else _rnn_settings(s)
    layer, _ = _layer(s, "rnn", settings, rnn_pb2.RnnSettings)
    dtype, frames, batch = settings.dtype, s.size(), s.size()
    axes = [batch, frames] if settings.batch_first else [frames, batch]
    widths = {"h": settings.output_size} | (
        {"c": settings.hidden_size} if settings.cell == "lstm" else {}
    )
    count = settings.num_layers * settings.directions

    def states(prefix):
        given = (name for name in widths if s.flag())
        return {prefix + name: s.reals([count, batch, widths[name]], dtype) for name in given}

    forward = {"layer": layer, "x": s.reals([*axes, settings.input_size], dtype), **states("")}
    forward |= s.results("result_run", "result_y", "result_h", "result_c")
    forward["lengths"] = s.integers([batch], 0, frames) if s.flag() else None
    if 0 < batch <= max(SIZES) and s.pick(False, False, True):
        lengths = [s.rng.randint(0, min(frames, max(SIZES))) for _ in range(batch)]
        rows = s.reals([sum(lengths), settings.input_size], dtype)
        forward |= {"x": rows, "lengths": s.constant(lengths, "int64"), "packed_frames": frames}
    s.run(rnn_forward=forward | {"training": (training := s.pick(True, True, False))})
    if training:
        dy = s.reals([*axes, settings.directions * settings.output_size], dtype)
        backward = {"run": forward["result_run"], "dy": dy, "retain": s.flag(), **states("d")}
        s.run(rnn_backward=backward | s.results("result_dx", "result_dh", "result_dc"))
    s.add(get_rnn_state={"layer": layer})
    s.read(forward["result_y"])


def ctc(s):
    frames, batch, classes = s.size(), s.size(), s.size(2)
    longest, dtype, descriptor = s.size(), s.variant(*FLOATS), s.handle()
    settings = {"input": s.variant(1, 2, 3), "zero_infinity": s.flag(), "batch_first": s.flag()}
    s.add(create_ctc={"result": descriptor})
    s.add(set_ctc={"ctc": descriptor, "settings": settings})
    shape = [batch, frames, classes] if settings["batch_first"] else [frames, batch, classes]
    given = {
        "ctc": descriptor,
        "input_lengths": s.integers([batch], 0, frames) if s.flag() else None,
    }
    kind = s.pick("loss", "loss", "align", "decode", *["workspace"] * (not s.program))
    if kind != "decode" and s.flag():
        given["labels"] = s.integers([batch, longest], 1, classes - 1)
        given["label_lengths"] = s.integers([batch], 0, longest) if s.flag() else None
    elif kind != "decode":
        given["labels"] = s.integers([batch * longest], 1, classes - 1)
        given["label_lengths"] = s.integers([batch], longest, longest)
    if kind == "workspace":
        s.add(get_ctc_workspace=given | {"shape": shape})
        return
    given["x"] = s.reals(shape, dtype)
    if kind == "loss":
        made = s.results("result_loss", *["result_grad"] * s.flag())
        s.run(ctc_loss=given | made | {"reduction": s.pick(1, 2, 3)})
    elif kind == "align":
        made = s.results("result_path", "result_frame_scores", "result_scores")
        s.run(ctc_align=given | made)
    else:
        made, beam = s.results("result_labels", "result_frames", "result_scores"), s.pick(1, 3)
        s.run(ctc_decode=given | made | {"beam": beam, "nbest": s.pick(1, beam)})
    s.read(s.pick(*made.values()))


def words(s):
    lm, decoder, aligner, result = (s.handle() for _ in range(4))
    arrays = {"last_words": [0, 1, 2, 1, 2], "children": [3, 5, 5, 5]}
    tables = {name: s.constant(values, "int32") for name, values in arrays.items()}
    tables |= {"scores": s.reals([5], "float32"), "backoffs": s.reals([3], "float32")}
    vocabulary = {"values": ["<s>", "a", "北京"]}
    s.add(create_language_model={"result": lm, "words": vocabulary, "order": 2, **tables})
    tokens = ["", " ", "a", " Ab", "北", "京"]
    alphabet = {"tokens": tokens, "pieces": [token.encode() for token in tokens]}
    scores = {"alphabet": alphabet, "input": s.pick(1, 2, 3), "frame_seconds": 0.04}
    search = {"beam": s.pick(2, 8), "lm_weight": 0.5, "word_bonus": 1, "lm_unit": s.pick(0, 1, 2)}
    options = {"search": search, "lm": lm * s.flag(), "lexicon": s.pick(None, vocabulary)}
    s.add(create_decoder={"result": decoder, "scores": scores, **options})
    s.add(create_aligner={"result": aligner, "scores": scores})

    lines = ["a ab", "", "北京 21, a!"]
    points = s.constant([point for line in lines for point in (*map(ord, line), -1)], "int32")
    texts, dtype = s.pick({"values": lines}, {"code_points": points}), s.variant(*FLOATS)
    frames, batch = s.size(1), s.size(1)
    match operation := s.pick("text_decode", "text_decode", "text_align", "lm_score", "lm_arrays"):
        case "text_decode":
            given = {"decoder": {"object": decoder}, "hotwords": {"texts": texts}}
            given["x"] = {"tensor": s.reals([batch, frames, len(tokens)], dtype)}
            given |= {
                "lengths": {"tensor": s.integers([batch], 1, frames)},
                "nbest": {"integer": 2},
            }
        case "text_align":
            given = {"aligner": {"object": aligner}, "lines": {"texts": texts}}
            given["x"] = {"tensor": s.reals([frames, len(tokens)], dtype)}
        case "lm_score":
            given = {"lm": {"object": lm}, "sentences": {"texts": texts}}
        case "lm_arrays":
            given = {"lm": {"object": lm}}
    results = [result, *(s.handle() for _ in range(3 * (operation == "lm_arrays")))]
    arguments = [{"name": name, **value} for name, value in given.items()]
    s.run(call={"operation": operation, "arguments": arguments, "results": results})
    if operation.startswith("lm_"):
        s.read(result)
    elif not s.program:
        s.add(read_segments={"handle": result})


def optimizer(s):
    dtype, shapes = s.variant("float32", "float64"), [[s.size(), s.size()], [s.size()]]
    _optimize(s, [[s.reals(shape, dtype, written=True) for _ in range(2)] for shape in shapes])


def program(s):
    """It runs three times: checked, captured and replayed."""
    s.program = handle = s.handle()
    s.add(create_program={"result": handle})
    for _ in range(s.pick(1, 2)):
        s.pick(*[tensors, table_call] * 2, feedforward, recurrent, ctc, words, optimizer)(s)
    s.program = None
    recorded = [each.record.command for each in s.commands if each.record.program == handle]
    s.add(finish_program={"program": handle, "commands": len(recorded)})
    steps = [each.optimizer_step for each in recorded if each.HasField("optimizer_step")]
    for _ in range(3):
        s.add(run_program={"program": handle, "optimizer_settings": steps * s.flag()})


def routine(s):
    """Any call, and a chain of elementwise ones. It runs again on other operands."""
    table_call(s)
    _, last = s.commands.pop(), s.commands.pop()  # A read, and the call.
    name = last.WhichOneof("operation")
    calls = [typed_commands.to_call(name, getattr(last, name))]
    named = [*dict.fromkeys(h for each in calls[0].arguments for h in named_handles(each) if h)]
    if any(each.HasField("structured") for each in calls[0].arguments):
        calls, named = [], []
    shape, dtype, steps = [s.size(), s.size()], s.variant("float32", "float16"), [s.handle()]
    for operation in s.variant(["exp", "negative"], ["tanh"]):
        argument = {"name": "x", "tensor": {"handle": steps[-1]}}
        steps.append(s.handle())
        calls.append({"operation": operation, "arguments": [argument], "results": steps[-1:]})
    names = {"operands": [*named, steps[0]], "results": steps[-1:]}
    s.add(create_routine={"result": (handle := s.handle()), "calls": calls, **names})
    for turn in range(3):
        s.add(
            zeros={
                "result": (x := s.handle()),
                "shape": shape[turn // 2 :],
                "dtype": DTYPES.number(dtype),
            }
        )
        s.add(
            run_routine={"routine": handle, "operands": [*named, x], "results": [y := s.handle()]}
        )
        s.read(y)


_GRAPH = """<ir_version: 9, opset_import: ["": 20]>
main (float[B, 2, T] x, bool c) => (float[?, ?, ?] y) {{
    a = Conv<pads = [{}, 1], strides = [{}]>(x, w)
    b = Transpose<perm = [0, 2, 1]>(a)
    y = If<then_branch = yes() => (float z) {{ z = Softmax<axis = {}>(b) }},
           else_branch = no() => (float z) {{ z = Concat<axis = 1>(b, b) }}>(c)
}}"""


def model(s):
    """Its weight is a tensor, and its branch depends on an input."""
    message = onnx.parser.parse_model(
        _GRAPH.format(min(s.size(), 2**62), min(s.size(1), 2**62), s.pick(1, -1))
    )
    weight = message.graph.initializer.add(name="w", dims=[4, 2, 2], data_type=1, data_location=1)
    weight.external_data.add(key="tensor", value="0")
    graph = s.constant(np.frombuffer(message.SerializeToString(), np.uint8), "uint8")
    weights, handle = [s.upload(np.ones((4, 2, 2)), "float32")], s.handle()
    dtype = DTYPES.number(s.variant("float32", "float16"))
    s.add(create_model={"result": handle, "graph": graph, "weights": weights, "dtype": dtype})
    x = s.reals([s.size(), 2, s.size(1)], "float32")
    for _ in range(2):
        inputs = [{"name": "x", "tensor": x}, {"name": "c", "tensor": s.constant(s.flag(), "bool")}]
        s.add(run_model={"model": handle, "inputs": inputs, "results": [y := s.handle()]})
        s.read(y)


def housekeeping(s):
    s.add(seed={"seed": s.rng.getrandbits(64)})
    s.add(start_profile={})
    s.pick(tensors, table_call, ctc, program)(s)
    s.add(stop_profile={})
    layer, _ = _layer(s, "dropout", layers.DropoutSettings(), layer_pb2.DropoutSettings)
    s.add(set_random_state={"layer": layer, "state": s.rng.getrandbits(64)})
    s.add(get_random_state={"layer": layer})
    s.add(free={"handles": [layer, 1]})
    s.add(acknowledge={"command_id": 1})
    s.add(get_session_info={})
    s.add(sync={})


# With how often each is drawn.
SEEDS = {
    table_call: 9,
    tensors: 2,
    feedforward: 1,
    recurrent: 2,
    ctc: 3,
    words: 2,
    optimizer: 1,
    program: 1,
    routine: 2,
    model: 2,
    housekeeping: 2,
}


def ctc_request(s):
    """For the unary call."""
    frames, batch, classes = (s.pick(2, 3, 5) for _ in range(3))
    return ctc_pb2.CtcLossRequest(
        settings={"input": s.variant(1, 2, 3)},
        shape=[frames, batch, classes],
        x=[s.rng.random() for _ in range(frames * batch * classes)],
        labels=[{"labels": [classes - 1] * s.pick(0, 1, 2)} for _ in range(batch)],
        input_lengths=[frames] * batch * s.flag(),
        grad=s.flag(),
    )


def _rnn_settings(s):
    settings = RnnSettings(
        cell=s.pick(*GATES),
        input_size=min(s.size(1), 2**31 - 1),
        hidden_size=s.pick(1, 2, 5, 33),
        num_layers=s.pick(1, 1, 2),
        bidirectional=s.flag(),
        bias=s.pick(*BIASES),
        dropout=s.pick(0, 0.5),
        batch_first=s.flag(),
        dtype=s.pick(*FLOATS),
        precision=s.pick("fast", "exact"),
    )
    projects = settings.cell == "lstm" and s.flag()
    return dataclasses.replace(settings, proj_size=settings.hidden_size // 2 * projects)


def _layer(s, kind, settings, message):
    layer, names = s.handle(), settings.parameter_shapes()
    parameters = [{"name": name, **s.results("value", "gradient")} for name in names]
    s.add(
        create_layer={
            "result": layer,
            kind: encode_settings(settings, message),
            "parameters": parameters,
        }
    )
    return layer, parameters


def _optimize(s, pairs):
    algorithm, made = s.pick(*MOMENTS), s.results("result", "result_steps")
    slots = [
        {
            "value": value,
            "gradient": gradient,
            "result_moments": [s.handle() for _ in MOMENTS[algorithm]],
        }
        for value, gradient in pairs
    ]
    s.add(create_optimizer={"algorithm": ALGORITHMS.number(algorithm), "slots": slots, **made})
    settings, norm = {"lr": 0.1, "max_grad_norm": s.pick(None, 1)}, s.handle()
    step = {"optimizer": made["result"], algorithm: settings, "result_norm": norm}
    if s.flag():
        own = [0.9, 0.99, 1e-8] if algorithm == "adam" else [0.9]
        table = np.array([[1, 0.1, 0, 0, *own], [len(slots) - 1, 0.2, 0.1, 1, *own]])
        literal = {"dtype": DTYPES.number("float64"), "shape": table.shape, "data": table.tobytes()}
        step["groups"] = {"literal": literal}
    s.run(optimizer_step=step)
    s.read(norm)
