"""Removes differences in level, bandwidth and noise between a suspect speaker and a cohort."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from tts_audit import Audio, AudioStats, AuditError, Clip, compute_digest, derive_seed
from tts_audit.data import ClipGroups, group_by_speaker, iter_audio_stats
from tts_audit.runtime import Store

TARGET_RMS = 0.05
MARGIN_DB, MARGIN_OCTAVES = 3, 0.15
"""How far outside the range of the cohort's speakers a suspect must lie to count as different."""
GAP_MARGINS = 3
"""The width, in margins, of a gap between values that separates two channels."""
MIN_DISSIMILAR_FRACTION = 0.2
"""A cohort mixes channels if a gap separates this fraction of it from the suspect."""


@dataclass(frozen=True)
class ChannelTransform:
    """The lower `bandwidth` and `snr_db` of two groups, which is applied to the clips of both."""

    bandwidth: int | None
    snr_db: int | None

    def __str__(self) -> str:
        steps = ["brought to one level"]
        if self.bandwidth:
            steps.append(f"cut off at {self.bandwidth:,} Hz")
        if self.snr_db:
            steps.append(f"given noise {self.snr_db} dB under its speech")
        return " and ".join(steps)

    def apply(self, clips: Sequence[Clip], store: Store) -> list[Clip]:
        """Return `clips` after the channel. Their audio files are kept in `store`."""
        records = []
        for clip in clips:
            name = compute_digest(clip.stats.digest, astuple(self))
            if not (path := store.directory / "evened" / f"{name}.wav").exists():
                store.write(path, self._transform_audio(clip).wav())
            records.append(replace(clip.record, source=path, start=0, end=None))
        transformed = []
        for record, stats in zip(records, list(iter_audio_stats(records, store)), strict=True):
            if isinstance(stats, str):
                raise AuditError(
                    f"{record.source!s} is damaged. Delete it, then run again.",
                    code="corrupt_cache_file",
                )
            transformed.append(Clip(record, stats))
        return transformed

    def _transform_audio(self, clip: Clip) -> Audio:
        audio = clip.record.audio()
        samples = audio.samples * (TARGET_RMS / clip.stats.speech_energy)
        if self.snr_db:
            noise = np.random.default_rng(derive_seed(clip.stats.digest)).normal(size=len(samples))
            # The last factor keeps the noise's spectral density the same at any sampling rate.
            noise *= TARGET_RMS * 10 ** (-self.snr_db / 20) * math.sqrt(audio.rate / 16_000)
            samples = samples + noise
        result = Audio(samples.astype(np.float32), audio.rate)
        return result.at(2 * self.bandwidth).at(audio.rate) if self.bandwidth else result


def normalize_channels(groups: ClipGroups, store: Store, is_dry_run: bool) -> None:
    """Put the suspects and non-members of `groups` through one channel, if theirs differ."""
    channel = estimate_common_channel(groups.clips["suspects"], groups.clips["nonmembers"])
    if not channel:
        return
    groups.notes.append(
        f"The suspects were not recorded like the cohort, so every clip of both is {channel}."
    )
    if is_dry_run:
        return
    for name in ("suspects", "nonmembers"):
        originals = groups.clips[name]
        groups.clips[name] = channel.apply(originals, store)
        for original, clip in zip(originals, groups.clips[name], strict=True):
            if original.stats.digest in groups.unit_ids:
                groups.unit_ids[clip.stats.digest] = groups.unit_ids[original.stats.digest]


def estimate_common_channel(
    suspects: Sequence[Clip], nonmembers: Sequence[Clip]
) -> ChannelTransform | None:
    """Return the transform that gives `suspects` and `nonmembers` one channel.

    It is None if their channels match, or if a suspect's speaker is among `nonmembers`.
    """
    cohort = group_by_speaker(nonmembers)
    if len(cohort) < 2 or any(clip.record.speaker in cohort for clip in suspects):
        return None

    def find_lower_value(get_value: Callable[[AudioStats], float], margin: float) -> float | None:
        """Return the lower group's median of `get_value`, or None if the groups match."""
        medians = [
            float(np.median([get_value(clip.stats) for clip in clips]))
            for clips in (suspects, *cohort.values())
        ]
        suspect, *others = medians
        dissimilar = _find_dissimilar_values(suspect, np.array(others), margin)
        is_mixed = len(dissimilar) >= MIN_DISSIMILAR_FRACTION * len(others)
        return min(suspect, float(np.median(dissimilar))) if is_mixed else None

    level = find_lower_value(lambda stats: 20 * math.log10(stats.speech_energy), MARGIN_DB)
    octaves = find_lower_value(lambda stats: math.log2(max(stats.bandwidth, 2000)), MARGIN_OCTAVES)
    snr_db = find_lower_value(lambda stats: stats.snr_db, MARGIN_DB)
    if level is None and octaves is None and snr_db is None:
        return None
    # Rounded coarsely, so that a few more clips seldom invalidate the cache.
    return ChannelTransform(
        None if octaves is None else int(0.95 * 2**octaves // 500 * 500),
        None if snr_db is None else max(int(snr_db // 5 * 5) - 10, 5),
    )


def _find_dissimilar_values(suspect: float, cohort: np.ndarray, margin: float) -> np.ndarray:
    """Return the `cohort` values that a gap separates from `suspect`."""
    if not cohort.min() - margin <= suspect <= cohort.max() + margin:
        return cohort
    values = np.sort([suspect, *cohort])
    cluster_starts = values[1:][np.diff(values) > GAP_MARGINS * margin]
    return cohort[np.digitize(cohort, cluster_starts) != np.digitize(suspect, cluster_starts)]
