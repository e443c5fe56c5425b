from .api.adaptable import AdaptableBackend
from .api.attack import (
    Aligner,
    Alignment,
    Encoder,
    Evidence,
    Extractor,
    Floats,
    Level,
    Match,
    Needs,
    Query,
    Question,
    Rows,
    RowSpeakers,
    Scorer,
    Scores,
    View,
)
from .api.audio import Audio, Hertz, Seconds, Source
from .api.backend import Accepts, Backend, Failure, Generation, Limits, Prompt, Request, Synthesizer
from .api.clips import AudioStats, Bins, Clip
from .api.component import Component, InputPath, ModelName, Operational, Options
from .api.defense import Defense, ServingDefense, TrainingDefense
from .api.errors import AuditError, InputError, Unusable, group_errors, suggest_name
from .api.executor import Executor, Runner, Task
from .api.hashing import compute_digest, content_hash, derive_seed
from .api.hookspecs import HOOKS_VERSION, Defaults, hookimpl
from .api.inputs import Corpus, Recogniser, Segmenter, Transcriber, Word
from .api.kinds import KINDS
from .api.losses import Arrays, LossModel, LossRequest, are_losses_finite
from .api.probe import Gauge, Pooling, Probe, SpeechProbe, Threat, WeightsProbe
from .api.records import AudioLink, Listing, Record
from .api.registry import by_name, create, get_registry, list_registered
from .api.text_files import normalize_name, read_json, read_text
from .api.trainable import Lora, Recipe, TrainableBackend, Trainee
from .api.validity import Blocks, ValidityIssue
from .audit import check, run
from .generation import generate
from .loss_evaluation import evaluate_losses
from .pipeline.checks import CacheCheck, CheckResults, DataCheck, ScoredLosses, TrialCheck
from .pipeline.reporters import Reporter
from .results.loader import Audit, compare, load
from .toolkit.adapters import merge_adapter
from .toolkit.audio_objects import convert_to_audio, convert_to_file_bytes
from .toolkit.batching import generate_across_requests, iter_batches
from .toolkit.checkpoints import read_checkpoint
from .toolkit.decoding import Attend, CachedBatch, Layers, check_decoding, decode, llama_layers
from .toolkit.flow_matching import compute_flow_loss_parts
from .toolkit.loss_objects import convert_to_losses
from .toolkit.models import device, fetch_model, gpu_has_bfloat16, limit_hub_timeouts
from .toolkit.packing import compute_linear, pack_linears
from .toolkit.parity import check_parity
from .toolkit.redaction import redact_message
from .toolkit.sampling import Sampler
from .toolkit.selection import record_selection
from .toolkit.spectra import build_mel_filters, compute_power_spectra
from .toolkit.waveforms import COMPARISON_RATE, FRAME_LENGTH, is_waveform_copy
from .training.callbacks import TrainingCallback
from .training.loop import Training, seed_everything

__all__ = [
    "COMPARISON_RATE",
    "FRAME_LENGTH",
    "HOOKS_VERSION",
    "KINDS",
    "Accepts",
    "AdaptableBackend",
    "Aligner",
    "Alignment",
    "Arrays",
    "Attend",
    "Audio",
    "AudioLink",
    "AudioStats",
    "Audit",
    "AuditError",
    "Backend",
    "Bins",
    "Blocks",
    "CacheCheck",
    "CachedBatch",
    "CheckResults",
    "Clip",
    "Component",
    "Corpus",
    "DataCheck",
    "Defaults",
    "Defense",
    "Encoder",
    "Evidence",
    "Executor",
    "Extractor",
    "Failure",
    "Floats",
    "Gauge",
    "Generation",
    "Hertz",
    "InputError",
    "InputPath",
    "Layers",
    "Level",
    "Limits",
    "Listing",
    "Lora",
    "LossModel",
    "LossRequest",
    "Match",
    "ModelName",
    "Needs",
    "Operational",
    "Options",
    "Pooling",
    "Probe",
    "Prompt",
    "Query",
    "Question",
    "Recipe",
    "Recogniser",
    "Record",
    "Reporter",
    "Request",
    "RowSpeakers",
    "Rows",
    "Runner",
    "Sampler",
    "ScoredLosses",
    "Scorer",
    "Scores",
    "Seconds",
    "Segmenter",
    "ServingDefense",
    "Source",
    "SpeechProbe",
    "Synthesizer",
    "Task",
    "Threat",
    "TrainableBackend",
    "Trainee",
    "Training",
    "TrainingCallback",
    "TrainingDefense",
    "Transcriber",
    "TrialCheck",
    "Unusable",
    "ValidityIssue",
    "View",
    "WeightsProbe",
    "Word",
    "are_losses_finite",
    "build_mel_filters",
    "by_name",
    "check",
    "check_decoding",
    "check_parity",
    "compare",
    "compute_digest",
    "compute_flow_loss_parts",
    "compute_linear",
    "compute_power_spectra",
    "content_hash",
    "convert_to_audio",
    "convert_to_file_bytes",
    "convert_to_losses",
    "create",
    "decode",
    "derive_seed",
    "device",
    "evaluate_losses",
    "fetch_model",
    "generate",
    "generate_across_requests",
    "get_registry",
    "gpu_has_bfloat16",
    "group_errors",
    "hookimpl",
    "is_waveform_copy",
    "iter_batches",
    "limit_hub_timeouts",
    "list_registered",
    "llama_layers",
    "load",
    "merge_adapter",
    "normalize_name",
    "pack_linears",
    "read_checkpoint",
    "read_json",
    "read_text",
    "record_selection",
    "redact_message",
    "run",
    "seed_everything",
    "suggest_name",
]
