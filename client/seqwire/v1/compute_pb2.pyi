from seqwire.v1 import call_pb2 as _call_pb2
from seqwire.v1 import ctc_pb2 as _ctc_pb2
from seqwire.v1 import error_pb2 as _error_pb2
from seqwire.v1 import layer_pb2 as _layer_pb2
from seqwire.v1 import matrix_pb2 as _matrix_pb2
from seqwire.v1 import model_pb2 as _model_pb2
from seqwire.v1 import optimizer_pb2 as _optimizer_pb2
from seqwire.v1 import profile_pb2 as _profile_pb2
from seqwire.v1 import recognize_pb2 as _recognize_pb2
from seqwire.v1 import rnn_pb2 as _rnn_pb2
from seqwire.v1 import tensor_pb2 as _tensor_pb2
from seqwire.v1 import text_pb2 as _text_pb2
from seqwire.v1 import transcribe_pb2 as _transcribe_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SessionRequest(_message.Message):
    __slots__ = ("hello", "batch_number", "commands", "responses_received", "close", "cancel")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    BATCH_NUMBER_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    batch_number: int
    commands: _containers.RepeatedCompositeFieldContainer[Command]
    responses_received: int
    close: bool
    cancel: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., batch_number: _Optional[int] = ..., commands: _Optional[_Iterable[_Union[Command, _Mapping]]] = ..., responses_received: _Optional[int] = ..., close: bool = ..., cancel: bool = ...) -> None: ...

class SessionResponse(_message.Message):
    __slots__ = ("welcome", "replies", "batches_received", "secret")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    BATCHES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    welcome: ServerInfo
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    batches_received: int
    secret: bytes
    def __init__(self, welcome: _Optional[_Union[ServerInfo, _Mapping]] = ..., replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., batches_received: _Optional[int] = ..., secret: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("revision", "resumable", "secret", "attempt")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    RESUMABLE_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    revision: int
    resumable: bool
    secret: bytes
    attempt: int
    def __init__(self, revision: _Optional[int] = ..., resumable: bool = ..., secret: _Optional[bytes] = ..., attempt: _Optional[int] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("id", "free", "sync", "acknowledge", "get_session_info", "call", "zeros", "upload", "upload_chunk", "read", "copy", "cast", "arithmetic", "matmul", "concatenate", "create_layer", "layer_forward", "layer_backward", "seed", "get_random_state", "set_random_state", "rnn_forward", "rnn_backward", "get_rnn_state", "create_ctc", "set_ctc", "ctc_loss", "ctc_decode", "ctc_align", "get_ctc_workspace", "create_optimizer", "optimizer_step", "matrix_call", "create_structured_matrix", "create_program", "record", "finish_program", "run_program", "start_profile", "stop_profile", "create_routine", "run_routine", "create_language_model", "create_decoder", "create_aligner", "read_segments", "create_model", "run_model")
    ID_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGE_FIELD_NUMBER: _ClassVar[int]
    GET_SESSION_INFO_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    ZEROS_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_CHUNK_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    CAST_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    CONCATENATE_FIELD_NUMBER: _ClassVar[int]
    CREATE_LAYER_FIELD_NUMBER: _ClassVar[int]
    LAYER_FORWARD_FIELD_NUMBER: _ClassVar[int]
    LAYER_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    GET_RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    SET_RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    RNN_FORWARD_FIELD_NUMBER: _ClassVar[int]
    RNN_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    GET_RNN_STATE_FIELD_NUMBER: _ClassVar[int]
    CREATE_CTC_FIELD_NUMBER: _ClassVar[int]
    SET_CTC_FIELD_NUMBER: _ClassVar[int]
    CTC_LOSS_FIELD_NUMBER: _ClassVar[int]
    CTC_DECODE_FIELD_NUMBER: _ClassVar[int]
    CTC_ALIGN_FIELD_NUMBER: _ClassVar[int]
    GET_CTC_WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    CREATE_OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_STEP_FIELD_NUMBER: _ClassVar[int]
    MATRIX_CALL_FIELD_NUMBER: _ClassVar[int]
    CREATE_STRUCTURED_MATRIX_FIELD_NUMBER: _ClassVar[int]
    CREATE_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    FINISH_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    RUN_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    START_PROFILE_FIELD_NUMBER: _ClassVar[int]
    STOP_PROFILE_FIELD_NUMBER: _ClassVar[int]
    CREATE_ROUTINE_FIELD_NUMBER: _ClassVar[int]
    RUN_ROUTINE_FIELD_NUMBER: _ClassVar[int]
    CREATE_LANGUAGE_MODEL_FIELD_NUMBER: _ClassVar[int]
    CREATE_DECODER_FIELD_NUMBER: _ClassVar[int]
    CREATE_ALIGNER_FIELD_NUMBER: _ClassVar[int]
    READ_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    CREATE_MODEL_FIELD_NUMBER: _ClassVar[int]
    RUN_MODEL_FIELD_NUMBER: _ClassVar[int]
    id: int
    free: Free
    sync: Sync
    acknowledge: Acknowledge
    get_session_info: GetSessionInfo
    call: _call_pb2.Call
    zeros: _tensor_pb2.Zeros
    upload: _tensor_pb2.Upload
    upload_chunk: _tensor_pb2.UploadChunk
    read: _tensor_pb2.Read
    copy: _tensor_pb2.Copy
    cast: _tensor_pb2.Cast
    arithmetic: _tensor_pb2.Arithmetic
    matmul: _tensor_pb2.Matmul
    concatenate: _tensor_pb2.Concatenate
    create_layer: _layer_pb2.CreateLayer
    layer_forward: _layer_pb2.LayerForward
    layer_backward: _layer_pb2.LayerBackward
    seed: _layer_pb2.Seed
    get_random_state: _layer_pb2.GetRandomState
    set_random_state: _layer_pb2.SetRandomState
    rnn_forward: _rnn_pb2.RnnForward
    rnn_backward: _rnn_pb2.RnnBackward
    get_rnn_state: _rnn_pb2.GetRnnState
    create_ctc: _ctc_pb2.CreateCtc
    set_ctc: _ctc_pb2.SetCtc
    ctc_loss: _ctc_pb2.CtcLoss
    ctc_decode: _ctc_pb2.CtcDecode
    ctc_align: _ctc_pb2.CtcAlign
    get_ctc_workspace: _ctc_pb2.GetCtcWorkspace
    create_optimizer: _optimizer_pb2.CreateOptimizer
    optimizer_step: _optimizer_pb2.OptimizerStep
    matrix_call: _matrix_pb2.MatrixCall
    create_structured_matrix: _matrix_pb2.CreateStructuredMatrix
    create_program: CreateProgram
    record: Record
    finish_program: FinishProgram
    run_program: RunProgram
    start_profile: _profile_pb2.StartProfile
    stop_profile: _profile_pb2.StopProfile
    create_routine: _call_pb2.CreateRoutine
    run_routine: _call_pb2.RunRoutine
    create_language_model: _text_pb2.CreateLanguageModel
    create_decoder: _text_pb2.CreateDecoder
    create_aligner: _text_pb2.CreateAligner
    read_segments: _text_pb2.ReadSegments
    create_model: _model_pb2.CreateModel
    run_model: _model_pb2.RunModel
    def __init__(self, id: _Optional[int] = ..., free: _Optional[_Union[Free, _Mapping]] = ..., sync: _Optional[_Union[Sync, _Mapping]] = ..., acknowledge: _Optional[_Union[Acknowledge, _Mapping]] = ..., get_session_info: _Optional[_Union[GetSessionInfo, _Mapping]] = ..., call: _Optional[_Union[_call_pb2.Call, _Mapping]] = ..., zeros: _Optional[_Union[_tensor_pb2.Zeros, _Mapping]] = ..., upload: _Optional[_Union[_tensor_pb2.Upload, _Mapping]] = ..., upload_chunk: _Optional[_Union[_tensor_pb2.UploadChunk, _Mapping]] = ..., read: _Optional[_Union[_tensor_pb2.Read, _Mapping]] = ..., copy: _Optional[_Union[_tensor_pb2.Copy, _Mapping]] = ..., cast: _Optional[_Union[_tensor_pb2.Cast, _Mapping]] = ..., arithmetic: _Optional[_Union[_tensor_pb2.Arithmetic, _Mapping]] = ..., matmul: _Optional[_Union[_tensor_pb2.Matmul, _Mapping]] = ..., concatenate: _Optional[_Union[_tensor_pb2.Concatenate, _Mapping]] = ..., create_layer: _Optional[_Union[_layer_pb2.CreateLayer, _Mapping]] = ..., layer_forward: _Optional[_Union[_layer_pb2.LayerForward, _Mapping]] = ..., layer_backward: _Optional[_Union[_layer_pb2.LayerBackward, _Mapping]] = ..., seed: _Optional[_Union[_layer_pb2.Seed, _Mapping]] = ..., get_random_state: _Optional[_Union[_layer_pb2.GetRandomState, _Mapping]] = ..., set_random_state: _Optional[_Union[_layer_pb2.SetRandomState, _Mapping]] = ..., rnn_forward: _Optional[_Union[_rnn_pb2.RnnForward, _Mapping]] = ..., rnn_backward: _Optional[_Union[_rnn_pb2.RnnBackward, _Mapping]] = ..., get_rnn_state: _Optional[_Union[_rnn_pb2.GetRnnState, _Mapping]] = ..., create_ctc: _Optional[_Union[_ctc_pb2.CreateCtc, _Mapping]] = ..., set_ctc: _Optional[_Union[_ctc_pb2.SetCtc, _Mapping]] = ..., ctc_loss: _Optional[_Union[_ctc_pb2.CtcLoss, _Mapping]] = ..., ctc_decode: _Optional[_Union[_ctc_pb2.CtcDecode, _Mapping]] = ..., ctc_align: _Optional[_Union[_ctc_pb2.CtcAlign, _Mapping]] = ..., get_ctc_workspace: _Optional[_Union[_ctc_pb2.GetCtcWorkspace, _Mapping]] = ..., create_optimizer: _Optional[_Union[_optimizer_pb2.CreateOptimizer, _Mapping]] = ..., optimizer_step: _Optional[_Union[_optimizer_pb2.OptimizerStep, _Mapping]] = ..., matrix_call: _Optional[_Union[_matrix_pb2.MatrixCall, _Mapping]] = ..., create_structured_matrix: _Optional[_Union[_matrix_pb2.CreateStructuredMatrix, _Mapping]] = ..., create_program: _Optional[_Union[CreateProgram, _Mapping]] = ..., record: _Optional[_Union[Record, _Mapping]] = ..., finish_program: _Optional[_Union[FinishProgram, _Mapping]] = ..., run_program: _Optional[_Union[RunProgram, _Mapping]] = ..., start_profile: _Optional[_Union[_profile_pb2.StartProfile, _Mapping]] = ..., stop_profile: _Optional[_Union[_profile_pb2.StopProfile, _Mapping]] = ..., create_routine: _Optional[_Union[_call_pb2.CreateRoutine, _Mapping]] = ..., run_routine: _Optional[_Union[_call_pb2.RunRoutine, _Mapping]] = ..., create_language_model: _Optional[_Union[_text_pb2.CreateLanguageModel, _Mapping]] = ..., create_decoder: _Optional[_Union[_text_pb2.CreateDecoder, _Mapping]] = ..., create_aligner: _Optional[_Union[_text_pb2.CreateAligner, _Mapping]] = ..., read_segments: _Optional[_Union[_text_pb2.ReadSegments, _Mapping]] = ..., create_model: _Optional[_Union[_model_pb2.CreateModel, _Mapping]] = ..., run_model: _Optional[_Union[_model_pb2.RunModel, _Mapping]] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("command_id", "failure", "synced", "session_info", "read_chunk", "random_state", "rnn_state", "workspace_bytes", "segments_chunk", "output_shapes", "profile")
    COMMAND_ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SYNCED_FIELD_NUMBER: _ClassVar[int]
    SESSION_INFO_FIELD_NUMBER: _ClassVar[int]
    READ_CHUNK_FIELD_NUMBER: _ClassVar[int]
    RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    RNN_STATE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_CHUNK_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SHAPES_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    command_id: int
    failure: _error_pb2.Error
    synced: Synced
    session_info: SessionInfo
    read_chunk: _tensor_pb2.ReadChunk
    random_state: int
    rnn_state: _rnn_pb2.RnnState
    workspace_bytes: int
    segments_chunk: _text_pb2.SegmentsChunk
    output_shapes: _model_pb2.OutputShapes
    profile: _profile_pb2.Profile
    def __init__(self, command_id: _Optional[int] = ..., failure: _Optional[_Union[_error_pb2.Error, _Mapping]] = ..., synced: _Optional[_Union[Synced, _Mapping]] = ..., session_info: _Optional[_Union[SessionInfo, _Mapping]] = ..., read_chunk: _Optional[_Union[_tensor_pb2.ReadChunk, _Mapping]] = ..., random_state: _Optional[int] = ..., rnn_state: _Optional[_Union[_rnn_pb2.RnnState, _Mapping]] = ..., workspace_bytes: _Optional[int] = ..., segments_chunk: _Optional[_Union[_text_pb2.SegmentsChunk, _Mapping]] = ..., output_shapes: _Optional[_Union[_model_pb2.OutputShapes, _Mapping]] = ..., profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ...) -> None: ...

class Free(_message.Message):
    __slots__ = ("handles",)
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, handles: _Optional[_Iterable[int]] = ...) -> None: ...

class Sync(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Synced(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Acknowledge(_message.Message):
    __slots__ = ("command_id",)
    COMMAND_ID_FIELD_NUMBER: _ClassVar[int]
    command_id: int
    def __init__(self, command_id: _Optional[int] = ...) -> None: ...

class GetSessionInfo(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SessionInfo(_message.Message):
    __slots__ = ("server", "session_bytes", "step_graphs", "replayed_steps")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    SESSION_BYTES_FIELD_NUMBER: _ClassVar[int]
    STEP_GRAPHS_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_STEPS_FIELD_NUMBER: _ClassVar[int]
    server: ServerInfo
    session_bytes: int
    step_graphs: int
    replayed_steps: int
    def __init__(self, server: _Optional[_Union[ServerInfo, _Mapping]] = ..., session_bytes: _Optional[int] = ..., step_graphs: _Optional[int] = ..., replayed_steps: _Optional[int] = ...) -> None: ...

class CreateProgram(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: int
    def __init__(self, result: _Optional[int] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("program", "command")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    program: int
    command: Command
    def __init__(self, program: _Optional[int] = ..., command: _Optional[_Union[Command, _Mapping]] = ...) -> None: ...

class FinishProgram(_message.Message):
    __slots__ = ("program", "commands")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    program: int
    commands: int
    def __init__(self, program: _Optional[int] = ..., commands: _Optional[int] = ...) -> None: ...

class RunProgram(_message.Message):
    __slots__ = ("program", "optimizer_settings")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_SETTINGS_FIELD_NUMBER: _ClassVar[int]
    program: int
    optimizer_settings: _containers.RepeatedCompositeFieldContainer[_optimizer_pb2.OptimizerStep]
    def __init__(self, program: _Optional[int] = ..., optimizer_settings: _Optional[_Iterable[_Union[_optimizer_pb2.OptimizerStep, _Mapping]]] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("server", "activity", "operations")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    server: ServerInfo
    activity: Activity
    operations: _containers.RepeatedCompositeFieldContainer[_call_pb2.OperationInfo]
    def __init__(self, server: _Optional[_Union[ServerInfo, _Mapping]] = ..., activity: _Optional[_Union[Activity, _Mapping]] = ..., operations: _Optional[_Iterable[_Union[_call_pb2.OperationInfo, _Mapping]]] = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("uptime_seconds", "sessions", "disconnected_sessions", "commands", "received_bytes", "sent_bytes", "streams", "frames", "people")
    UPTIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    DISCONNECTED_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    PEOPLE_FIELD_NUMBER: _ClassVar[int]
    uptime_seconds: float
    sessions: int
    disconnected_sessions: int
    commands: int
    received_bytes: int
    sent_bytes: int
    streams: int
    frames: int
    people: _containers.RepeatedCompositeFieldContainer[Usage]
    def __init__(self, uptime_seconds: _Optional[float] = ..., sessions: _Optional[int] = ..., disconnected_sessions: _Optional[int] = ..., commands: _Optional[int] = ..., received_bytes: _Optional[int] = ..., sent_bytes: _Optional[int] = ..., streams: _Optional[int] = ..., frames: _Optional[int] = ..., people: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("name", "memory_bytes", "memory_limit_bytes", "sessions", "max_sessions", "streams", "max_streams", "weight", "device_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    MAX_STREAMS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    memory_bytes: int
    memory_limit_bytes: int
    sessions: int
    max_sessions: int
    streams: int
    max_streams: int
    weight: float
    device_seconds: float
    def __init__(self, name: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., memory_limit_bytes: _Optional[int] = ..., sessions: _Optional[int] = ..., max_sessions: _Optional[int] = ..., streams: _Optional[int] = ..., max_streams: _Optional[int] = ..., weight: _Optional[float] = ..., device_seconds: _Optional[float] = ...) -> None: ...

class ServerInfo(_message.Message):
    __slots__ = ("revision", "version", "backend", "device", "server_bytes", "limits", "models", "graphs")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SERVER_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    revision: int
    version: str
    backend: str
    device: str
    server_bytes: int
    limits: Limits
    models: _containers.RepeatedCompositeFieldContainer[_recognize_pb2.ModelInfo]
    graphs: _containers.RepeatedCompositeFieldContainer[_model_pb2.GraphInfo]
    def __init__(self, revision: _Optional[int] = ..., version: _Optional[str] = ..., backend: _Optional[str] = ..., device: _Optional[str] = ..., server_bytes: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., models: _Optional[_Iterable[_Union[_recognize_pb2.ModelInfo, _Mapping]]] = ..., graphs: _Optional[_Iterable[_Union[_model_pb2.GraphInfo, _Mapping]]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_message_bytes", "max_rank", "memory_bytes", "session_memory_bytes", "max_sessions", "max_handles", "max_batch_commands", "max_queued_bytes", "max_queued_messages", "max_program_bytes", "lease_seconds", "max_streams")
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_RANK_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    SESSION_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_HANDLES_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_COMMANDS_FIELD_NUMBER: _ClassVar[int]
    MAX_QUEUED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_QUEUED_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MAX_PROGRAM_BYTES_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_STREAMS_FIELD_NUMBER: _ClassVar[int]
    max_message_bytes: int
    max_rank: int
    memory_bytes: int
    session_memory_bytes: int
    max_sessions: int
    max_handles: int
    max_batch_commands: int
    max_queued_bytes: int
    max_queued_messages: int
    max_program_bytes: int
    lease_seconds: float
    max_streams: int
    def __init__(self, max_message_bytes: _Optional[int] = ..., max_rank: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., session_memory_bytes: _Optional[int] = ..., max_sessions: _Optional[int] = ..., max_handles: _Optional[int] = ..., max_batch_commands: _Optional[int] = ..., max_queued_bytes: _Optional[int] = ..., max_queued_messages: _Optional[int] = ..., max_program_bytes: _Optional[int] = ..., lease_seconds: _Optional[float] = ..., max_streams: _Optional[int] = ...) -> None: ...
