"""Measures a pool of clips once, so that thousands of audits can be sampled from it."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import fftconvolve, lfilter

import tts_audit
from tts_audit import Clip
from tts_audit.config.loading import load_config
from tts_audit.config.schema import Config
from tts_audit.data.cohort import Row, group_by_speaker, shuffle_by_hash
from tts_audit.data.corpus_scan import scan_corpus
from tts_audit.data.groups import ClipGroups
from tts_audit.pipeline.decide import decide_audit
from tts_audit.pipeline.finetune import prepare_models
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.stage import run_work_items
from tts_audit.pipeline.plan import Plan, make_plan
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.pipeline.score import score_summaries
from tts_audit.pipeline.score.evidence import summarize_rows
from tts_audit.pipeline.state import DecidedAudit, ScoredAudit, TrialScores
from tts_audit.results.schema import Failures
from tts_audit.runtime.store import Store
from tts_audit.training.finetune_jobs import FinetuneSpec, run_finetunes
from tts_audit_checks.controls import (
    build_control_inputs,
    build_negative_control,
    get_design,
    read_model_scores,
)
from tts_audit_checks.controls.confounds import ControlInputs, ModelScores, evaluate_confounds

SAMPLE_RATE = 16_000
NO_FAILURES = Failures(rows=1, lost_rows=0, generations=1, failed_generations={})
Degradation = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def apply_low_pass(samples: np.ndarray, pole: float, rng: np.random.Generator) -> np.ndarray:
    return lfilter([1 - pole], [1, -pole], samples)


def add_noise(samples: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    return samples + rng.normal(0, samples.std() * 10 ** (-snr_db / 20), len(samples))


def add_reverb(samples: np.ndarray, seconds: float, rng: np.random.Generator) -> np.ndarray:
    times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    response = np.random.default_rng(0).normal(0, 0.03, len(times)) * 10 ** (-3 * times / seconds)
    return samples + fftconvolve(samples, response)[: len(samples)]


def limit_bandwidth(samples: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    return tts_audit.Audio(samples, SAMPLE_RATE).at(int(rate)).at(SAMPLE_RATE).samples


def attenuate(samples: np.ndarray, decibels: float, rng: np.random.Generator) -> np.ndarray:
    return samples * 10 ** (-decibels / 20)


def flatten_clips(clip_lists: Iterable[Sequence[Clip]]) -> list[Clip]:
    return [clip for clips in clip_lists for clip in clips]


@dataclass
class Workspace:
    """The directory and the seed that a benchmark's clips, fine-tunes and pools share."""

    directory: Path
    seed: int

    @property
    def store(self) -> Store:
        return Store(self.directory / "store")

    def read_clips(self, manifest: Path) -> list[Clip]:
        corpus = tts_audit.create("corpus", manifest)
        return scan_corpus(corpus, "en", self.store, manifest.stem).clips

    def read_speakers(self, manifest: Path) -> list[list[Clip]]:
        """Return the clips of each speaker of `manifest`. Both are shuffled by `seed`."""
        speakers = group_by_speaker(self.read_clips(manifest))
        names = shuffle_by_hash(speakers, self.seed)
        return [shuffle_by_hash(speakers[name], self.seed) for name in names]

    def degrade_clips(self, clips: Sequence[Clip], degrade: Degradation, degree: float) -> list:
        """Return copies of `clips`, in the same order, after `degrade` at `degree`."""
        rows = [("audio", "text", "speaker")]
        directory = self.directory / f"{degrade.__name__}-{degree}"
        directory.mkdir(parents=True, exist_ok=True)
        for clip in clips:
            path = directory / f"{clip.key}.wav"
            if not path.exists():
                rng = np.random.default_rng(int(clip.key[:8], 16))
                samples = degrade(clip.record.audio().at(SAMPLE_RATE).samples, degree, rng)
                path.write_bytes(tts_audit.Audio(samples.astype(np.float32), SAMPLE_RATE).wav())
            rows.append((path.name, clip.record.text, clip.record.speaker))
        with (directory / "list.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return self.read_clips(directory / "list.csv")

    def finetune_model(self, start: Any, clips: Sequence[Clip], **overrides: Any) -> Any:
        """Return the backend `start` after fine-tuning it on `clips`, with recipe `overrides`."""
        recipe = start.recipe.model_copy(update=overrides)
        spec = FinetuneSpec("model", start, tuple(clips), recipe, recipe)
        get_fingerprint = type(start).fingerprint
        with tts_audit.create("executor", "local").start() as runner:
            checkpoints = run_finetunes([spec], self.store, self.seed, runner, get_fingerprint)
        return checkpoints[spec].backend

    def build_config(self, group_name: str, probe: str = "similarity", **models: Any) -> Config:
        """Return the config that audits `group_name`: "members" or "suspects".

        The attack is the default chain on Whisper, with two generations for each clip.
        """
        return load_config(
            {
                "output": self.directory,
                "seed": self.seed,
                "data": {group_name: self.directory, "nonmembers": self.directory},
                "attacks": [{"probe": probe, "extractor": "whisper", "repeats": 2}],
                **models,
            }
        )

    def measure_pool(self, clips: Sequence[Clip], **settings: Any) -> "Pool":
        """Return the pool of `clips`. `settings` are the arguments of `build_config`."""
        configs = {name: self.build_config(name, **settings) for name in ("members", "suspects")}
        # The labels are placeholders, which no summary depends on.
        groups = ClipGroups({"members": list(clips[:1]), "nonmembers": list(clips[1:])})
        plan = make_plan(configs["members"], groups)
        with plan.config.executor.start() as runner:
            session = Session(self.store, runner, self.seed, groups)
            checkpoints = prepare_models(session, plan.work_items, plan.config.audited)
            run_work_items(session, plan.work_items)
            return Pool(ScoredAudit(plan, session, checkpoints, {}), configs)


class Pool:
    """The summaries and control values of every clip, which do not depend on the labels."""

    def __init__(self, audit: ScoredAudit, configs: Mapping[str, Config]) -> None:
        self.session, self.checkpoints, self.configs = audit.session, audit.checkpoints, configs
        [trial] = audit.plan.trials
        self.summaries = self._summarize_clips(trial)
        self.base_summaries = None
        if negative_control := build_negative_control(trial):
            self.base_summaries = self._summarize_clips(negative_control)

        scores = self._score_rows(trial, trial.audited.rows, self.summaries)
        model_scores = read_model_scores(replace(audit, scores={trial: scores}), trial)
        self.row_indices = {row.clips[0].key: index for index, row in enumerate(scores.rows)}
        # Each plan has its own `Role` objects, so these are keyed by name.
        self.model_scores = {role.name: values for role, values in model_scores.items()}

    def run_audit(self, group_name: str, clips: list[Clip], nonmembers: list[Clip]) -> DecidedAudit:
        """Return the audit of `clips`, as `group_name`, against `nonmembers`.

        It uses the product's scoring, controls and decision, but no sensitivity or cohort check.
        """
        groups = ClipGroups({group_name: clips, "nonmembers": nonmembers})
        plan = make_plan(self.configs[group_name], groups)
        [trial] = plan.trials
        scores = self._score_rows(trial, trial.audited.rows, self.summaries)
        scores = replace(scores, failures={group_name: NO_FAILURES, "nonmembers": NO_FAILURES})
        inputs = self._get_control_inputs(plan, trial, scores)
        controls = evaluate_confounds(get_design(plan), {trial: inputs})
        audit = ScoredAudit(plan, self.session, self.checkpoints, {trial: scores})
        return decide_audit(audit, [controls])

    def _summarize_clips(self, trial: Trial) -> dict[str, Any]:
        summaries = summarize_rows(self.session, trial, trial.audited, None)
        return {row.clips[0].key: summary for row, summary in summaries.items()}

    def _score_rows(self, trial: Trial, rows: Sequence[Row], summaries: Mapping) -> TrialScores:
        by_row = {row: summaries[key] for row in rows if (key := row.clips[0].key) in summaries}
        return score_summaries(self.session, trial, by_row)

    def _get_control_inputs(self, plan: Plan, trial: Trial, scores: TrialScores) -> ControlInputs:
        indices = [self.row_indices[row.clips[0].key] for row in scores.rows]
        roles = {role.name: role for role in plan.roles}
        model_scores = {
            roles[name]: ModelScores(raw[indices], None if timing is None else timing[indices])
            for name, (raw, timing) in self.model_scores.items()
        }
        base_scores = None
        if self.base_summaries and (control := build_negative_control(trial)):
            base_scores = self._score_rows(control, scores.rows, self.base_summaries).sample.scores
        return build_control_inputs(trial, scores.rows, scores.sample, model_scores, base_scores)
