"""Trial queries that detect a server whose audit would be invalid."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tts_audit import (
    Audio,
    AuditError,
    Failure,
    Generation,
    Prompt,
    Request,
    Seconds,
    Synthesizer,
    ValidityIssue,
)
from tts_audit_http import audio_checks
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import CUT_OFF
from tts_audit_http.permutation_test import compute_p_value
from tts_audit_http.protocols.base import Protocol

SEEDS = (1, 2)
FAST_SPEECH_BYTES_PER_SECOND = 15
"""The UTF-8 bytes of text that fast speech covers per second."""
ALPHA_BY_ROUND = {3: 0.005, 5: 0.005, 8: 0.01}
"""The alpha of each interim analysis, by the number of generations per condition."""
REFERENCE_GAINS = (0.999, 1.0, 0.998, 0.997, 0.996, 0.995, 0.994, 0.993)
"""One gain per round, up to the last analysis. The gain 1.0 tests for determinism."""
NONEXISTENT_VOICE = "no-such-voice"

SILENT = "silence"
HINTS = {
    SILENT: "check that it returns its audio, and does not play it on its own speakers",
    CUT_OFF: "see the server's log, and increase its output length limit",
    "timed out": "increase `timeout` or decrease `concurrency`",
    "no connection": "check `url` and that the server is running",
    "untrusted certificate": "set SSL_CERT_FILE to the certificate of its authority",
}
IGNORES_REFERENCE = (
    "The server seems to ignore the reference clip: {}. Check `protocol`, and that the model "
    "and the server's version can clone a voice."
)
IGNORES_VOICE = (
    "The server seems not to know the voice {!r}: a nonexistent name got {}, so it maps unknown "
    "names to its default. Check `voice`. If that voice is the default, set "
    "`voice_is_default: true`."
)
TRUNCATES_AUDIO = "The server seems to truncate its audio: {}. Increase its maximum output length."
NONDETERMINISTIC = (
    "The server is nondeterministic for a fixed seed, so a new audit would give somewhat "
    "different scores."
)

PromptAndAudio = tuple[Prompt, Audio]


class PreflightTarget(Synthesizer):
    """The interface that `Preflight` requires of a session."""

    endpoint: Endpoint
    protocol_class: type[Protocol]

    @abstractmethod
    def synthesize_with_voice(self, voice: str, prompt: Prompt, seed: int) -> Generation:
        """Synthesize `prompt` with `seed`, overriding the configured voice with `voice`.

        A non-transient `Failure` means that the server rejected `voice`.
        """

    @abstractmethod
    def confirm_voice(self) -> bool:
        """Return whether the server confirms that the configured voice exists."""


class Preflight:
    """Checks a server for truncation, determinism, and use of the reference or voice."""

    def __init__(self, target: PreflightTarget) -> None:
        self.target = target
        self.endpoint = target.endpoint
        self.notes: list[str | ValidityIssue] = []
        self.repeats_are_identical = False

    def run(self, prompts: Sequence[Prompt]) -> list[str | ValidityIssue]:
        """Run all checks on `prompts`, and return the notes for the report."""
        if not prompts:
            return []
        responses = self._query_initial(prompts)
        self._report_problem(self._check_truncation(responses))
        response = self._check_determinism(responses[0])
        if self.endpoint.accepts == "reference":
            clips = _build_contrasting_clips([prompt.reference for prompt, _ in responses])
            self._report_problem(self._check_reference_effect(response, clips))
        elif self.endpoint.voice and not self.endpoint.voice_is_default:
            self._report_problem(self._check_voice_effect(response))
        return self.notes

    def _report_problem(self, problem: str | None) -> None:
        """Raise `AuditError` for `problem`, or record it as a note with `preflight: warn`."""
        if problem and self.endpoint.preflight == "stop":
            raise AuditError(
                f"{problem} To continue anyway, set `preflight: warn`.", code="preflight_failed"
            )
        if problem:
            message = f"{problem} This audit may mean nothing."
            self.notes.append(ValidityIssue("preflight_failed", "both", message))

    def _run_requests(self, requests: Sequence[Request]) -> list[list[Generation]]:
        return [
            [_reject_silence(generation) for generation in generations]
            for generations in self.target.speak_many(requests)
        ]

    def _synthesize_each(self, prompts: Sequence[Prompt]) -> list[Generation]:
        requests = [Request(prompt, SEEDS[:1]) for prompt in prompts]
        return [generations[0] for generations in self._run_requests(requests)]

    def _query_initial(self, prompts: Sequence[Prompt]) -> list[PromptAndAudio]:
        """Return each successful prompt with its audio. Raise if over half of `prompts` fail."""
        generations = self._synthesize_each(prompts)
        responses = [
            (prompt, generation)
            for prompt, generation in zip(prompts, generations, strict=True)
            if isinstance(generation, Audio)
        ]
        if 2 * len(responses) < len(prompts):
            failures = [generation for generation in generations if isinstance(generation, Failure)]
            [(reason, _)] = Counter(failure.reason for failure in failures).most_common(1)
            hints = {**HINTS, **self.target.protocol_class.hints}
            hint = hints.get(reason, "check `protocol` and its options, and the server's log")
            raise AuditError(
                f"The server returned no speech for {len(failures)} of {len(prompts)} "
                f"preflight prompts ({reason}); {hint}",
                code="no_speech",
            )
        return responses

    def _check_determinism(self, response: PromptAndAudio) -> PromptAndAudio:
        """Query a new text with two seeds, and set `repeats_are_identical`.

        Returns the baseline for the reference check, or `response` if the query fails. The text is
        new because a leaking model may reproduce a memorized text identically for any seed and
        reference.
        """
        prompt = replace(response[0], text=_swap_halves(response[0].text))
        [(first, second)] = self._run_requests([Request(prompt, SEEDS)])
        if isinstance(first, Failure):
            return response
        if isinstance(second, Audio) and first.equals(second):
            self.repeats_are_identical = True
            self.notes.append(
                "The server returns the same audio for every repeat of a query, so each was "
                "sent once and its result is used for all repeats. The attack has no variation "
                "between repeats to use."
            )
        return prompt, first

    def _check_truncation(self, responses: Sequence[PromptAndAudio]) -> str | None:
        """Return a problem message if the audio in `responses` appears truncated."""
        if all(_is_too_short(prompt, audio) for prompt, audio in responses):
            return TRUNCATES_AUDIO.format("all generations are too short for their text")
        max_seconds = max(audio.seconds for _, audio in responses)
        at_limit = {
            prompt.text: prompt for prompt, audio in responses if audio.seconds == max_seconds
        }
        longest_prompt = max(at_limit.values(), key=_estimate_min_duration)
        if len(at_limit) > 1 and max_seconds < _estimate_min_duration(longest_prompt):
            doubled_text = f"{longest_prompt.text} {longest_prompt.text}"
            generation = self._synthesize(replace(longest_prompt, text=doubled_text))
            if isinstance(generation, Audio) and generation.seconds == max_seconds:
                return TRUNCATES_AUDIO.format(
                    f"generations stop at {max_seconds:.1f} s for any text"
                )
        return None

    def _check_reference_effect(
        self, response: PromptAndAudio, clips: Sequence[Audio]
    ) -> str | None:
        """Return a problem message if varying the reference over `clips` has no effect."""
        prompt, baseline = response
        conditions = [
            partial(self._synthesize_with_gain, replace(prompt, reference=clip)) for clip in clips
        ]
        similarity = self._compare_conditions(baseline, conditions)
        return similarity and IGNORES_REFERENCE.format(f"very different speakers got {similarity}")

    def _check_voice_effect(self, response: PromptAndAudio) -> str | None:
        """Return a problem message if a nonexistent voice sounds like the configured one."""
        prompt, baseline = response
        query_nonexistent = partial(
            self.target.synthesize_with_voice, NONEXISTENT_VOICE, prompt, SEEDS[0]
        )
        generation = _reject_silence(query_nonexistent())
        if isinstance(generation, Failure) and not generation.transient:
            return None
        similarity = self._compare_conditions(
            baseline, [lambda _: self._synthesize(prompt), lambda _: query_nonexistent()]
        )
        if not similarity or self.target.confirm_voice():
            return None
        return IGNORES_VOICE.format(self.endpoint.voice, similarity)

    def _synthesize(self, prompt: Prompt) -> Generation:
        return self._synthesize_each([prompt])[0]

    def _synthesize_with_gain(self, prompt: Prompt, gain: float) -> Generation:
        reference = Audio(prompt.reference.samples * np.float32(gain), prompt.reference.rate)
        return self._synthesize(replace(prompt, reference=reference))

    def _compare_conditions(
        self, baseline: Audio, conditions: Sequence[Callable[[float], Generation]]
    ) -> str | None:
        """Describe how alike the outputs of `conditions` are, or return None if they differ.

        `baseline` is an earlier output of `conditions[0]`. Each condition takes a gain for its
        reference. The gain changes the clip's bytes but not its speaker, so a server that only
        seeds its RNG from those bytes does not appear to use the reference.
        """
        groups: list[int] = []
        outputs: list[Audio] = []
        rng = np.random.default_rng(0)
        for round_number, gain in enumerate(REFERENCE_GAINS, 1):
            # In a fixed order, server drift would be confounded with the condition.
            for group in rng.permutation(len(conditions)).tolist():
                generation = conditions[group](gain)
                if isinstance(generation, Audio):
                    groups.append(group)
                    outputs.append(generation)
            baseline_repeats = [
                audio for group, audio in zip(groups, outputs, strict=True) if group == 0
            ]
            matches_baseline = partial(audio_checks.is_same_waveform, baseline)
            if round_number == 1 and any(map(matches_baseline, baseline_repeats)):
                all_match = len(outputs) > 1 and all(map(matches_baseline, outputs))
                return "the same audio" if all_match else None
            if round_number in ALPHA_BY_ROUND and len(set(groups)) > 1:
                features = np.stack(
                    [audio_checks.extract_voice_features(audio) for audio in outputs]
                )
                if compute_p_value(features, groups) <= ALPHA_BY_ROUND[round_number]:
                    if not any(baseline.equals(audio) for audio in baseline_repeats):
                        self.notes.append(NONDETERMINISTIC)
                    return None
        min_group_size = min(groups.count(group) for group in range(len(conditions)))
        if min_group_size < max(ALPHA_BY_ROUND) / 2:
            self.notes.append("Too many preflight queries failed to show that the voice is used.")
            return None
        return f"generations with no significant difference, in {len(outputs)} queries"


def _reject_silence(generation: Generation) -> Generation:
    """Return `generation`, or a `Failure` if it is silent audio."""
    if isinstance(generation, Audio) and audio_checks.is_silent(generation):
        return Failure(SILENT)
    return generation


def _swap_halves(text: str) -> str:
    """Return `text` with its halves swapped, split at a word boundary if it has one."""
    separator = " " if " " in text.strip() else ""
    parts = text.split() if separator else list(text)
    middle = len(parts) // 2
    return separator.join(parts[middle:] + parts[:middle])


def _estimate_min_duration(prompt: Prompt) -> Seconds:
    """Return the duration of `prompt.text` in fast speech, or at the reference's rate if higher."""
    text_bytes = max(len(prompt.text.encode()), 1)
    reference_bytes = len(prompt.reference_text.encode())
    reference_rate = 0.0
    if reference_bytes:
        reference_rate = reference_bytes / audio_checks.measure_speech_duration(prompt.reference)
    return text_bytes / max(reference_rate, FAST_SPEECH_BYTES_PER_SECOND)


def _is_too_short(prompt: Prompt, audio: Audio) -> bool:
    """Return whether `audio` is too short to contain `prompt.text`."""
    min_fraction = 0.6 if audio_checks.ends_abruptly(audio) else 0.3
    return audio.seconds / _estimate_min_duration(prompt) < min_fraction


def _build_contrasting_clips(clips: Sequence[Audio]) -> list[Audio]:
    """Return `clips[0]`, a pitch-shifted copy of it, and the clip least similar to it."""
    first_clip, *candidates = clips
    candidates = candidates or [audio_checks.shift_pitch(first_clip, 0.75)]
    first_features = audio_checks.extract_voice_features(first_clip)

    def compute_distance(clip: Audio) -> float:
        return float(np.square(audio_checks.extract_voice_features(clip) - first_features).sum())

    least_similar = max(candidates, key=compute_distance)
    return [first_clip, audio_checks.shift_pitch(first_clip, 1.5), least_similar]
