"""The contracts of queries, extractors, aligners and scorers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tts_audit.api.attack import (
    Aligner,
    Evidence,
    Extractor,
    Match,
    Query,
    Rows,
    Scorer,
    View,
)
from tts_audit.testing.fixtures import (
    WAVEFORM_DESCRIPTION,
    ContractContext,
    convert_to_array,
    is_waveform,
)

ROW_COUNT, LAYER_COUNT = 120, 3


def check_query_contract(query: Query, context: ContractContext) -> Iterator[str]:
    others = [*context.records[1:], context.records[0]]
    records = [
        replace(record, other=other) for record, other in zip(context.records, others, strict=True)
    ]
    for record in records:
        audio = record.audio()
        question = query.ask(record, audio, np.random.default_rng(0))
        if not context.is_close(audio, record.audio()):
            yield "`ask` must not write into the audio"
        if not (is_waveform(question.prompt.reference) and is_waveform(question.expected)):
            yield f"the reference and `expected` must each be {WAVEFORM_DESCRIPTION}"
        if not question.prompt.text.strip():
            yield "the prompt must have a text to say"
        if not context.is_close(
            question, query.ask(record, record.audio(), np.random.default_rng(0))
        ):
            yield "`rng` alone must decide the question, since it is rebuilt for the comparison"
    if query.languages is None:
        record = replace(records[0], language="de")
        if query.ask(record, record.audio(), np.random.default_rng(0)).prompt.language != "de":
            yield "the prompt must carry the record's language"


def check_extractor_contract(extractor: Extractor, context: ContractContext) -> Iterator[str]:
    import torch

    encode, clips = extractor.load(), context.load_clips()
    with torch.inference_mode():
        features = list(encode(clips))
        unbatched = [encode([clip])[0] for clip in context.load_clips()]
        (resampled,) = encode([context.load_clips()[0].at(2 * clips[0].rate)])
    if len(features) != len(clips) or not all(
        isinstance(item, torch.Tensor) and item.ndim == 3 and item.numel() for item in features
    ):
        yield "it must give one tensor `[layers, frames, dim]` for each clip"
        return
    if len({(item.shape[0], item.shape[2]) for item in features}) > 1:
        yield "every clip must get as many layers and dimensions"
    if not all(item.isfinite().all() for item in features):
        yield "the features must be finite"
    elif not context.is_close(features, unbatched):
        yield "a clip's features must not depend on the other clips; check the padding"
    if context.is_close(features[0], features[1]):
        yield "other clips must give other features"
    if not context.is_close(clips, context.load_clips()):
        yield "it must not write into the audio"
    frames = features[0].shape[1]
    if (extractor.gives == "utterance") != (frames == 1):
        yield '`gives` must be "utterance" if, and only if, a clip gets one frame'
    if abs(resampled.shape[1] - frames) > 1 + frames / 20:
        yield "the number of frames must not depend on the sample rate; use `Audio.at`"


def check_aligner_contract(aligner: Aligner, context: ContractContext) -> Iterator[str]:
    import torch

    def make_inputs() -> list[torch.Tensor]:
        rng = torch.Generator().manual_seed(0)
        return [
            3 * torch.randn(LAYER_COUNT, frames, 8, generator=rng) for frames in (20, 13, 31, 1)
        ]

    target, *others = inputs = make_inputs()
    generations = [target.clone(), *others]
    alignment = aligner.align(target, generations)
    similarity = convert_to_array(alignment.similarity)
    position = convert_to_array(alignment.position)
    if not similarity.shape == position.shape == (len(generations), LAYER_COUNT, 20):
        yield "`similarity` and `position` must be `[generations, layers, frames of the target]`"
        return
    if not context.is_close(inputs, make_inputs()):
        yield "`align` must not write into its tensors"
        return
    if not (np.abs(similarity) <= 1 + context.tolerance).all():
        yield "`similarity` must be a cosine, between -1 and 1"
    if not np.isfinite(position).all():
        yield "`position` must be finite"
    if not context.is_close(np.ones_like(similarity[0]), similarity[0]):
        yield "a copy of the target must have a similarity of 1 throughout"
    if similarity[1:].mean() > 0.9:
        yield "unrelated frames must have a low similarity"
    unbatched = [aligner.align(target, [generation]).similarity[0] for generation in generations]
    if not context.is_close(list(similarity), unbatched):
        yield "a generation's alignment must not depend on the other generations"


def check_scorer_contract(scorer: Scorer, context: ContractContext) -> Iterator[str]:
    """Yield the violations of `scorer` on rows whose members are far more similar than the rest.

    It is run with only its required inputs, and then with its optional ones too.
    """
    needs = scorer.needs
    settings = [
        (needs.base in uses, needs.shadow in uses)
        for uses in [("required",), ("required", "optional")]
    ]
    for has_base, has_shadow in dict.fromkeys(settings):
        reference_count = has_base + needs.peer
        member, audited = _make_rows(scorer, reference_count, seed=0)
        # As in a run: only without a reference model is a scorer told of any non-member.
        audited = replace(audited, member=np.where(member | bool(reference_count), np.nan, 0))
        shadow = _make_rows(scorer, reference_count, seed=1)[1] if has_shadow else None
        scores = scorer.score(audited, shadow, 0)
        values = convert_to_array(scores.audited)
        if values.shape != (ROW_COUNT,) or not np.isfinite(values).all():
            yield "`score` must give one finite number for each row"
            continue
        if scores.shadow is not None and np.shape(scores.shadow) != (ROW_COUNT,):
            yield "`Scores.shadow` must have a number for each of the shadow's rows"
        if (values[member, None] > values[~member]).mean() < 0.8:
            yield "a higher score must mean member, but rows that match far better got none"
        if not context.is_close(values, convert_to_array(scorer.score(audited, shadow, 0).audited)):
            yield "the same rows and seed must give the same scores"


def _make_rows(scorer: Scorer, reference_count: int, seed: int) -> tuple[np.ndarray, Rows]:
    """Return the labels and summaries of synthetic rows, in which members are more similar."""
    from tts_audit.config.attack import Attack

    level = scorer.needs.levels[0] if scorer.needs.frames != "never" else "speaker"
    repeats = max(scorer.needs.repeats, 3)
    chain: dict[str, object] = {"level": level, "scorer": scorer, "repeats": repeats}
    if scorer.needs.frames == "required":
        chain["extractor"] = Attack.model_validate({}).extractor
    views, rng = Attack.model_validate(chain).views, np.random.default_rng(seed)

    def make_match(view: View, frames: int, mean_similarity: float) -> Match:
        shape = repeats, LAYER_COUNT, frames if view.aligner else 1
        similarity = rng.normal(mean_similarity, 0.03, shape).astype(np.float32)
        drift = rng.normal(0, 1 - mean_similarity, shape).cumsum(-1) if view.aligner else 0
        return Match(similarity, (np.indices(shape)[-1] + drift).astype(np.float32))

    member, summaries = np.arange(ROW_COUNT) % 2 == 0, []
    for is_member, frames in zip(member, rng.integers(20, 40, ROW_COUNT), strict=True):
        evidence = [
            Evidence(
                make_match(view, frames, 0.8 if is_member else 0.5),
                [make_match(view, frames, 0.5) for _ in range(reference_count)],
            )
            for view in views
        ]
        summaries.append(scorer.summarise(evidence))
    folds = np.arange(ROW_COUNT) // 2 % 5
    return member, Rows(summaries, rng.uniform(0.1, 1, (ROW_COUNT, 5)), folds, member * 1.0)
