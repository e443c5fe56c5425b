"""Measures the recall and false matches of the search for excerpts and speed copies."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
import soxr
from common import create_parser, print_table

import tts_audit
from tts_audit import Audio, Record
from tts_audit.api.clips import Clip
from tts_audit.data.audio_stats import compute_audio_stats
from tts_audit.data.corpus_scan import scan_corpus
from tts_audit.runtime.store import Store
from tts_audit_corpora.related.relations import Kind, find_list_relations

parser = create_parser(__doc__)
parser.add_argument("--count", type=int, default=30, help="altered clips of each kind")
options = parser.parse_args()
rng = np.random.default_rng(1)


def make_frame(audio: Audio, sample_format: str) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(audio.samples[None], sample_format, "mono")
    frame.sample_rate, frame.pts = audio.rate, 0
    return frame


def encode_audio(audio: Audio, container: str, codec: str, bit_rate: int) -> Audio:
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, 16_000, layout="mono")
        stream.bit_rate = bit_rate
        output.mux([*stream.encode(make_frame(audio.at(16_000), "fltp")), *stream.encode(None)])
    return Audio.read(file.getvalue())


def change_speed(audio: Audio, factor: float) -> Audio:
    return Audio(soxr.resample(audio.samples, audio.rate * factor, audio.rate), audio.rate)


def change_tempo(audio: Audio, factor: float) -> Audio:
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=audio.rate, layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(factor)), graph.add("abuffersink")).configure()
    graph.push(make_frame(audio, "flt"))
    graph.push(None)
    chunks = []
    while True:
        try:
            chunks.append(graph.pull().to_ndarray()[0])
        except av.EOFError:
            return Audio(np.concatenate(chunks), audio.rate)


def cut_excerpt(audio: Audio, duration: float, encode: Callable[[Audio], Audio]) -> Audio:
    """Return `duration` seconds from a random start, clear of the silence at the ends."""
    slack = max(audio.seconds - duration, 0)
    margin = min(0.5, slack / 2)
    start = rng.uniform(margin, slack - margin)
    return encode(audio.cut(start, start + duration))


ENCODINGS = {
    "8 kHz, a third of the gain": lambda audio: Audio(audio.samples / 3, audio.rate).at(8000),
    "MP3 at 32 kbit/s": lambda audio: encode_audio(audio, "mp3", "libmp3lame", 32_000),
    "Opus at 20 kbit/s": lambda audio: encode_audio(audio, "ogg", "libopus", 20_000),
}
ALTERATIONS = {
    f"Excerpt of {duration} s, {name}": partial(cut_excerpt, duration=duration, encode=encode)
    for duration in (1, 2)
    for name, encode in ENCODINGS.items()
} | {
    f"{name} {factor}": partial(change, factor=factor)
    for name, change in [("Speed", change_speed), ("Tempo", change_tempo)]
    for factor in (0.9, 1.01)
}

store = Store(Path(), writable=False)
originals = scan_corpus(tts_audit.create("corpus", options.speech), "en", store, "speech").clips
recall_rows, false_match_count = [], 0
# Each original is altered once in a round, so that no altered clip is found through another.
names = list(ALTERATIONS)
kinds_per_round = len(originals) // options.count
for round_start in range(0, len(names), kinds_per_round):
    round_names = names[round_start : round_start + kinds_per_round]
    indices = iter(rng.permutation(len(originals)))
    expected_matches: dict[str, set[frozenset]] = {name: set() for name in round_names}
    clips = list(originals)
    for name in round_names:
        for _ in range(options.count):
            original = originals[next(indices)]
            # It has no transcript and no speaker, so only its audio can relate it.
            record = Record(str(len(clips)), ALTERATIONS[name](original.record.audio()).wav(), None)
            clips.append(Clip(record, compute_audio_stats(record.audio())))
            expected_matches[name].add(frozenset([original, clips[-1]]))
    relations = find_list_relations(clips, store)
    matches = {frozenset(r[:2]) for r in relations if r.kind is not Kind.SAME_TRANSCRIPT}
    false_match_count += len(matches.difference(*expected_matches.values()))
    recall_rows += [
        [name, f"{len(matches & pairs)} of {len(pairs)}"]
        for name, pairs in expected_matches.items()
    ]
print_table(["Alteration", "Found"], [*recall_rows, ["False matches", false_match_count]])
