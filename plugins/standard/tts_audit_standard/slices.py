"""The clip properties and bins by which the paper slices results (section IV-D, appendix A)."""

import re

from tts_audit import Bins, Clip
from tts_audit_standard.pronunciations import load_pronunciations


def compute_phoneme_density(clip: Clip) -> float | None:
    """Return the phonemes per syllable of the English words of `clip` in CMUdict, or None."""
    if not clip.record.language.startswith("en"):
        return None
    words = re.findall(r"[a-z']+", (clip.record.text or "").lower())
    phonemes = [phoneme for word in words for phoneme in load_pronunciations().get(word, [()])[0]]
    syllable_count = sum(phoneme[0] in "AEIOU" for phoneme in phonemes)
    return len(phonemes) / syllable_count if syllable_count else None


def build_slices() -> dict[str, Bins]:
    """Return the bins of each slice, by name."""
    return {
        "silence ratio": Bins(
            lambda clip: 100 * clip.stats.silence_ratio,
            (20, 30, 40, 50, 60),
            "%",
            "The share of the clip that is at least 30 dB quieter than its loud parts.",
        ),
        "phoneme density": Bins(
            compute_phoneme_density,
            (3, 3.5, 4, 4.5),
            " per syllable",
            "How many speech sounds each syllable of the English text has, on average.",
        ),
        "energy above 4 kHz": Bins(
            lambda clip: 100 * clip.stats.high_band_ratio,
            (1, 3, 6, 12),
            "%",
            "The share of the sound's energy that is high in pitch, as in hissing sounds.",
        ),
        "duration": Bins(
            lambda clip: clip.stats.seconds, (2, 3, 4, 5), " s", "The clip's length, in seconds."
        ),
        "speech energy": Bins(
            lambda clip: clip.stats.speech_energy,
            (0.02, 0.04, 0.06, 0.08),
            " of full scale",
            "How loud the speech is: its root-mean-square amplitude, where 1 is the most.",
        ),
    }
