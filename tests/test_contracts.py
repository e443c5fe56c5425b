"""Each contract suite passes a correct component, and names the defect of an incorrect one."""

import itertools
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tts_audit as t
from tts_audit.api.kinds import KINDS
from tts_audit.testing import CONTRACT_CHECKS, check_contract, sample_records
from tts_audit.testing.toy import ToyTrainee

COUNTER = itertools.count()


class Defective(t.Component):
    name = "defective"
    defect: str = ""
    """The name of the defect to simulate."""

    def select_value(self, correct_value, **defective_values):
        return defective_values.get(self.defect, correct_value)


class Backend(Defective, t.TrainableBackend, t.Synthesizer):
    """Repeats the reference."""

    checkpoint: t.InputPath | None = None
    """Its weights."""

    @property
    def limits(self):
        return t.Limits(shortest=0.2, longest=self.select_value(2, overstates_limit=3))

    @property
    def recipe(self):
        return t.Recipe()

    def fingerprint(self):
        return self.select_value(
            super().fingerprint(), constant_fingerprint="same", nondeterministic=str(next(COUNTER))
        )

    def load(self):
        return self

    def speak(self, prompt, seeds):
        if prompt.reference.seconds > 2:
            raise IndexError("no such position")
        samples = self.select_value(
            prompt.reference.samples, ignores_prompt=np.ones(4000, np.float32)
        )
        if self.defect == "mutates_input":
            samples *= 0.5
        generations = []
        for index, seed in enumerate(self.select_value(seeds, short=seeds[:1])):
            seed = self.select_value(
                seed, unseeded=next(COUNTER), ignores_seed=0, coupled=[seeds[0], index]
            )
            noisy = np.random.default_rng(seed).normal(samples, 0.1).astype(np.float32)
            noisy = self.select_value(noisy, stereo=np.stack([noisy, noisy]), silent=0 * noisy)
            generations.append(t.Audio(noisy, 16_000))
        return generations

    def speak_many(self, requests):
        for generations in super().speak_many(self.select_value(requests, sorts=requests[::-1])):
            yield self.select_value(generations, shuffles=generations[::-1])

    def load_for_training(self):
        torch.manual_seed(0)
        trainee = ToyTrainee()
        if self.checkpoint and self.defect != "loses_state":
            trainee.module.load_state_dict(torch.load(self.checkpoint / "toy.pt"))
        return trainee

    def tuned(self, directory):
        return self.model_copy(update={"checkpoint": directory})


class Query(Defective, t.Query):
    """Requests the record's own text."""

    def ask(self, record, audio, rng):
        text = self.select_value(record.text, blank_text=" ", nondeterministic=str(next(COUNTER)))
        prompt = t.Prompt(text, audio, text, self.select_value(record.language, english="en"))
        return t.Question(prompt, self.select_value(audio, empty=audio.cut(0, 0)))


class Extractor(Defective, t.Extractor):
    """Cuts a clip into frames."""

    def load(self):
        def encode(clips):
            for clip in clips:
                waveform = torch.tensor(self.select_value(clip.at(8000), native=clip).samples)
                frames = waveform.unfold(0, 80, 80)[None]
                pooled = frames.mean(1, keepdim=True)
                yield self.select_value(
                    frames, flat=frames[0], coupled=frames + len(clips), pooled=pooled
                )

        return lambda clips: list(encode(clips))


class Aligner(Defective, t.Aligner):
    """Compares frames by their index."""

    def align(self, target, generations):
        index = torch.arange(target.shape[1])
        aligned = torch.stack([g[:, index % g.shape[1]] for g in generations])
        cosine = torch.cosine_similarity(aligned, target, dim=-1)
        defective_values = {
            "dot": (aligned * target).sum(-1),
            "distance": 1 - cosine,
            "transposed": cosine.mT,
        }
        return t.Alignment(self.select_value(cosine, **defective_values), index.expand_as(cosine))


class Scorer(Defective, t.Scorer):
    """The mean."""

    def summarise(self, evidence):
        mean = evidence[0].audited.similarity.mean()
        return self.select_value(mean, inverted=-mean, constant=0.0, nan=np.nan)

    def score(self, audited, shadow, seed):
        drift = self.select_value(0, nondeterministic=next(COUNTER))
        return t.Scores(np.array(audited.summaries) + drift * 1e-2, "the mean")


class Serving(Defective, t.ServingDefense):
    """Cuts the reference."""

    def alter(self, prompt, rng):
        prompt.reference.samples[:] *= self.select_value(1, mutates_input=0.5)
        start = self.select_value(0.1, nondeterministic=next(COUNTER) % 2 / 10, empty=9)
        return replace(prompt, reference=prompt.reference.cut(start))


class Training(Defective, t.TrainingDefense):
    """Counts its steps."""

    def adapt(self, training):
        counts, step, sample = {"steps": 0}, training.step, training.sample

        def count_step(batches):
            counts["steps"] += 1
            self.select_value(step, skips_step=len)(batches)

        training.step = count_step
        training.sample = self.select_value(sample, uneven=lambda epoch: sample(epoch)[: 1 + epoch])
        training.facts.append(lambda: self.select_value(counts, tensor={"steps": torch.ones(1)}))
        if self.defect != "loses_state":
            training.states["seen"] = SimpleNamespace(
                state_dict=counts.copy, load_state_dict=counts.update
            )


class Corpus(Defective, t.Corpus):
    """Lists the sample records."""

    def read(self):
        defective_values = {
            "duplicate_ids": {"id": "a"},
            "no_origin": {"origin": ""},
            "damaged": {"source": b"x"},
        }
        changes = {"origin": "row 1", **self.select_value({}, **defective_values)}
        return t.Listing([replace(record, **changes) for record in sample_records()])


class CatchAllCorpus(Corpus):
    """Matches every path."""

    @classmethod
    def recognises(cls, path):
        return 50


class Transcriber(Defective, t.Transcriber):
    """Returns the duration of a clip as its transcript."""

    def load(self):
        def transcribe(clips, language):
            texts = [f"{clip.seconds} s" for clip in clips]
            return self.select_value(texts, sorts=texts[::-1], short=texts[:1])

        return transcribe


class Segmenter(Defective, t.Segmenter):
    """Five words a second."""

    def words(self, audio, text):
        step = self.select_value(0.2, frames=10)
        words = self.select_value(text, upper=text.upper()).split()
        return [t.Word(word, n * step, (n + 1) * step) for n, word in enumerate(words)]


class Executor(Defective, t.Executor):
    """Runs tasks backwards."""

    @contextmanager
    def start(self):
        def run(tasks):
            for task in self.select_value(tasks, drops=tasks[:5])[::-1]:
                try:
                    yield task()
                except t.AuditError as error:
                    if self.defect != "swallows":
                        raise self.select_value(error, wraps=RuntimeError(error)) from None

        yield run


class Probe(Defective, t.SpeechProbe, t.WeightsProbe):
    """Concatenates the frames, and returns noise as the loss."""

    def matcher(self, view, pooling, every_clip):
        def match(clips):
            kept = self.select_value(clips, first=clips[:1])
            return t.Match(*(np.concatenate([c[k] for c in kept], -1) for k in clips[0]))

        return match

    def load(self, backend):
        def compute_losses(record, audio, seed):
            noise = np.random.default_rng(
                self.select_value(seed, nondeterministic=next(COUNTER))
            ).random(3)
            return {"noise": self.select_value(noise, nan=noise * np.nan)}

        return compute_losses


class Undocumented(Query):
    size: int = 1


DEFECTS = {
    Backend: {
        "short": "one generation for each seed",
        "stereo": "one dimension",
        "silent": "failed or was silent",
        "mutates_input": "must not write into",
        "ignores_prompt": "other prompts",
        "ignores_seed": "other seeds",
        "unseeded": "the same seed",
        "coupled": "its own seed alone",
        "sorts": "every request, in order",
        "shuffles": "same generations as `speak`",
        "overstates_limit": "limits.longest",
        "constant_fingerprint": "another fingerprint",
        "nondeterministic": "same each time",
        "loses_state": "weights that `save` wrote",
    },
    Probe: {"first": "end to end", "nondeterministic": "seed alone", "nan": "finite"},
    Query: {
        "blank_text": "a text",
        "nondeterministic": "`rng` alone",
        "english": "language",
        "empty": "Audio",
    },
    Extractor: {"flat": "layers", "coupled": "padding", "pooled": "gives", "native": "rate"},
    Aligner: {
        "dot": "between -1 and 1",
        "distance": "a copy",
        "transposed": "frames of the target",
    },
    Scorer: {
        "inverted": "higher",
        "constant": "higher",
        "nan": "finite",
        "nondeterministic": "same rows",
    },
    Serving: {
        "mutates_input": "not write into",
        "nondeterministic": "`rng` alone",
        "empty": "Audio",
    },
    Training: {
        "skips_step": "trained",
        "uneven": "as many",
        "tensor": "JSON",
        "loses_state": "resumed",
    },
    Corpus: {"duplicate_ids": "id of its own", "no_origin": "origin", "damaged": "must open"},
    Transcriber: {"sorts": "in order", "short": "one string for each"},
    Segmenter: {"frames": "within the clip", "upper": "spelt"},
    Executor: {"drops": "every task", "swallows": "pass through", "wraps": "type and message"},
}


def test_every_kind_has_suite_and_defects():
    assert set(CONTRACT_CHECKS) == set(KINDS) == {cls.kind for cls in DEFECTS}


@pytest.mark.parametrize("cls", DEFECTS)
def test_correct_component_passes(cls):
    check_contract(cls())


@pytest.mark.parametrize(("cls", "defect"), [(c, defect) for c in DEFECTS for defect in DEFECTS[c]])
def test_contract_names_defect(cls, defect):
    with pytest.raises(AssertionError, match=DEFECTS[cls][defect]):
        check_contract(cls(defect=defect))


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (CatchAllCorpus, "`recognises`"),
        (Undocumented, "(?s)class needs a docstring.*option `size`"),
    ],
)
def test_contract_names_class_defect(cls, message):
    with pytest.raises(AssertionError, match=message):
        check_contract(cls())


def test_deterministic_backend_may_ignore_seed():
    check_contract(Backend(defect="ignores_seed"), deterministic=True)


def test_local_executor_passes_contract():
    check_contract(t.create("executor", "local"))
