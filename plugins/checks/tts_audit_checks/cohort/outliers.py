"""Compares suspect speakers with their cohort, by a speech encoder's embeddings."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tts_audit import Clip, Floats, ValidityIssue, compute_digest, create
from tts_audit.data import group_by_speaker, shuffle_by_hash
from tts_audit.pipeline import Plan
from tts_audit.runtime import Store, compute_context, get_or_load_model
from tts_audit_checks.cohort.distances import compute_relative_mahalanobis, find_other_sources

MAX_COHORT_SIZE = 30
MAX_CLIPS_PER_SPEAKER = 8
MAX_DISTANCE_RATIO = 1.25
PROPERTIES: dict[str, Callable[[Clip], float]] = {
    "length": lambda clip: clip.covariates[0],
    "pace": lambda clip: clip.covariates[1],
    "pauses": lambda clip: clip.stats.silence_ratio,
    "noise": lambda clip: clip.stats.snr_db,
    "bandwidth": lambda clip: clip.stats.bandwidth,
}
OTHER_SOURCE_NOTE = (
    "The cohort mixes sources: {count} of its {total} voices differ from the suspect in accent or "
    "kind of text. They are left out, so the suspect is ranked only among the voices like it."
)
OUTLIER_MESSAGE = (
    "The suspect voice {name!r} is not like the cohort{properties}, in ways that the model has no "
    "part in: it is {ratio:.1f} times as far from the cohort as the cohort's own voices are. A "
    "model could favor it for that alone. Use a cohort with the same language, accent, kind of "
    "text and equipment, or fresh recordings of the voice itself."
)

ClipsBySpeaker = dict[str, list[Clip]]


class SpeakerEmbedder:
    """Embeds speakers by the moments of Whisper's layers, and caches each clip's in `store`."""

    def __init__(self, store: Store, seed: int) -> None:
        self._store = store
        self._seed = seed
        self._extractor = create("extractor", "whisper")

    def embed(self, clips: Sequence[Clip], clip_count: int = MAX_CLIPS_PER_SPEAKER) -> Floats:
        """Return `[2 * layers, dim]`: the layers' standard deviations over time, then their means.

        They are averaged over a random `clip_count` of `clips`.
        """
        selected = shuffle_by_hash(clips, self._seed)[:clip_count]
        return np.mean([self._embed_clip(clip) for clip in selected], 0)

    @cached_property
    def _fingerprint(self) -> str:
        return self._extractor.fingerprint()

    def _embed_clip(self, clip: Clip) -> Floats:
        import torch

        key = compute_digest(self._fingerprint, clip.stats.digest)
        if (entry := self._store.get("embeddings", key)) is None:
            encode = get_or_load_model(self._extractor, self._fingerprint)
            with torch.inference_mode():
                frames = encode([clip.record.audio()])[0].float()
            entry = {"moments": torch.cat(torch.std_mean(frames, 1, correction=0)).cpu().numpy()}
            self._store.put("embeddings", key, entry)
        return entry["moments"]


@compute_context()
def drop_other_sources(plan: Plan, store: Store) -> None:
    """Drop from `plan.groups` the cohort's speakers who come from another source than a suspect.

    A model favors speakers like its training data, so a suspect is ranked among similar ones only.
    """
    suspects, cohort = _group_speakers(plan)
    embedder = SpeakerEmbedder(store, plan.config.seed)

    def embed_style(clips: list[Clip]) -> Floats:
        """Return the last layer's std over time. It varies with accent and text, not gender."""
        stds, _ = np.split(embedder.embed(clips), 2)
        return stds[-1]

    cohort_styles = np.array([embed_style(clips) for clips in cohort.values()])
    masks = [find_other_sources(embed_style(clips), cohort_styles) for clips in suspects.values()]
    excluded = [name for name, *flags in zip(cohort, *masks, strict=True) if any(flags)]
    # If no speaker would remain, `find_outlier_issues` gives the reason instead.
    if 0 < len(excluded) < len(cohort):
        reason = "from another source than the suspect"
        plan.groups.drop({clip: reason for name in excluded for clip in cohort[name]})
        plan.groups.notes.append(OTHER_SOURCE_NOTE.format(count=len(excluded), total=len(cohort)))


@compute_context()
def find_outlier_issues(plan: Plan, store: Store) -> list[ValidityIssue]:
    """Return an issue for each suspect speaker who is too far from the cohort."""
    suspects, speakers = _group_speakers(plan)
    names = shuffle_by_hash(speakers, plan.config.seed)[:MAX_COHORT_SIZE]
    cohort = [speakers[name] for name in names]
    if len(cohort) < 3:
        return []
    embedder = SpeakerEmbedder(store, plan.config.seed)
    issues = []
    median_clip_count = int(np.median([len(clips) for clips in cohort]))
    for name, clips in suspects.items():
        # A mean of fewer clips lies farther out, so all speakers give equally many.
        clip_count = min(len(clips), median_clip_count, MAX_CLIPS_PER_SPEAKER)
        suspect, *others = (embedder.embed(each, clip_count).ravel() for each in (clips, *cohort))
        ratio = compute_relative_mahalanobis(suspect, np.array(others))
        if ratio > MAX_DISTANCE_RATIO:
            properties = _describe_outlier_properties(clips, cohort)
            message = OUTLIER_MESSAGE.format(name=name, properties=properties, ratio=ratio)
            issues.append(ValidityIssue("unlike_cohort", "both", message))
    return issues


def _group_speakers(plan: Plan) -> tuple[ClipsBySpeaker, ClipsBySpeaker]:
    """Return the suspect speakers, and the other speakers among the non-members."""
    rows = plan.cohorts.audited.records
    suspects = group_by_speaker(row.clips[0] for row in rows if row.member is None)
    nonmembers = group_by_speaker(row.clips[0] for row in rows if row.member is False)
    return suspects, {name: clips for name, clips in nonmembers.items() if name not in suspects}


def _describe_outlier_properties(clips: list[Clip], cohort: list[list[Clip]]) -> str:
    names = []
    for name, get_value in PROPERTIES.items():
        suspect, *others = (np.median([*map(get_value, each)]) for each in (clips, *cohort))
        if abs(suspect - np.mean(others)) > 2 * np.std(others):
            names.append(name)
    return f" (most plainly in {' and '.join(names)})" if names else ""
