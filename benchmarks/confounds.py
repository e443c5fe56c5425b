"""Measures false positives and power where the groups differ in more than membership."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import create_parser, print_table
from pools import Workspace, add_noise, add_reverb, apply_low_pass, flatten_clips
from threadpoolctl import threadpool_limits

import tts_audit

GROUP_SIZES = [(30, 50), (60, 100)]
DEGRADATIONS = {
    "Microphone": [(apply_low_pass, 0.25), (apply_low_pass, 0.6), (add_reverb, 0.3)],
    "Noise": [(add_noise, 54), (add_noise, 42), (add_noise, 30)],
}
GroupSampler = Callable[[int, int], tuple[list, list]]


def sample_clips(clips: list, count: int) -> list:
    return [clips[index] for index in rng.permutation(len(clips))[:count]]


def sample_degraded(
    degraded: list, originals: list, fraction: float, member_count: int, nonmember_count: int
) -> tuple:
    """Return two disjoint groups, with `fraction` of the members from `degraded`.

    `degraded` and `originals` hold the same recordings in the same order.
    """
    order, count = rng.permutation(len(originals)), round(fraction * member_count)
    sampled = [
        (degraded if n < count else originals)[i]
        for n, i in enumerate(order[: member_count + nonmember_count])
    ]
    return sampled[:member_count], sampled[member_count:]


def sample_by_duration(
    first: list, second: list, bias: float, member_count: int, nonmember_count: int
) -> tuple:
    """Return members from `first` and non-members from `second`. `bias` > 0 favors long members."""
    clips = list(dict.fromkeys([*first, *second]))
    log_durations = np.log([clip.stats.seconds for clip in clips])
    shifts = bias * (log_durations - np.median(log_durations)) / log_durations.std()
    noisy_durations = shifts + rng.normal(size=len(clips))
    is_long = dict(zip(clips, noisy_durations > 0, strict=True))
    long_clips = [clip for clip in first if is_long[clip]]
    short_clips = [clip for clip in second if not is_long[clip]]
    return sample_clips(long_clips, member_count), sample_clips(short_clips, nonmember_count)


def sample_mixed(
    first: list,
    second: list,
    fractions: tuple[float, float],
    member_count: int,
    nonmember_count: int,
) -> tuple:
    """Return two groups, which take `fractions` of their clips from `second`, else `first`."""
    first_clips = iter(sample_clips(first, len(first)))
    second_clips = iter(sample_clips(second, len(second)))
    return tuple(
        [next(second_clips if n < fraction * size else first_clips) for n in range(size)]
        for size, fraction in zip((member_count, nonmember_count), fractions, strict=True)
    )


def sample_disjoint(first: list, second: list, member_count: int, nonmember_count: int) -> tuple:
    return sample_clips(first, member_count), sample_clips(second, nonmember_count)


def iter_cases() -> Iterator[tuple[str, object, list, list[GroupSampler], list[GroupSampler]]]:
    """Yield a confound, a model fine-tuned with it, a pool's clips, and null and leak samplers."""
    trained = flatten_clips(speaker_clips[:5] for speaker_clips in speakers[40:84])
    unseen = flatten_clips(speaker_clips[5:10] for speaker_clips in speakers[40:84])
    unseen_speaker_clips = flatten_clips(speaker_clips[:6] for speaker_clips in speakers[84:])
    audiobook_clips = flatten_clips(readers)
    clean = workspace.finetune_model(base, trained, epochs=options.epochs)
    null_samplers = [partial(sample_degraded, unseen, unseen, 0)]
    leak_samplers = [partial(sample_disjoint, trained, unseen)]
    yield "None", clean, trained + unseen, null_samplers, leak_samplers
    for kind, degradations in DEGRADATIONS.items():
        for degradation in degradations:
            training_clips = workspace.degrade_clips(trained, *degradation)
            degraded = workspace.degrade_clips(unseen, *degradation)
            null_samplers = [
                partial(sample_degraded, degraded, unseen, fraction) for fraction in (0.4, 1)
            ]
            clips = training_clips[::2] + degraded + unseen
            leak_samplers = [partial(sample_disjoint, training_clips[::2], unseen)]
            model = workspace.finetune_model(base, training_clips, epochs=options.epochs)
            yield kind, model, clips, null_samplers, leak_samplers
    null_samplers = [
        partial(sample_by_duration, unseen, unseen, bias) for bias in (-2, -0.7, 0.7, 2)
    ]
    leak_samplers = [partial(sample_by_duration, trained, unseen, bias) for bias in (-0.7, 0.7)]
    yield "Length", clean, trained + unseen, null_samplers, leak_samplers
    null_samplers = [
        partial(sample_mixed, unseen_speaker_clips, audiobook_clips, (0, fraction))
        for fraction in (0.3, 0.6, 1)
    ]
    leak_samplers = [
        partial(sample_disjoint, trained, unseen_speaker_clips + audiobook_clips[::2]),
        partial(sample_disjoint, trained, audiobook_clips),
    ]
    clips = trained + unseen_speaker_clips + audiobook_clips
    yield "Corpus", clean, clips, null_samplers, leak_samplers
    # The audited readers are not trained on, since a trained speaker would be a true leak.
    training_clips, unseen_readers = flatten_clips(readers[:11]), flatten_clips(readers[11:])
    null_samplers = [
        partial(sample_mixed, unseen_speaker_clips[:160], unseen_readers, (fraction, 0))
        for fraction in (0.3, 0.6, 1)
    ]
    model = workspace.finetune_model(base, training_clips, epochs=options.epochs)
    yield "Corpus", model, unseen_readers + unseen_speaker_clips[:160], null_samplers, []


def measure_positive_rates(samplers: list, group_name: str, count: int) -> tuple[float, float]:
    """Return the fraction of `count` audits that are positive, and that also pass all controls."""
    schedule = itertools.cycle(itertools.product(GROUP_SIZES, samplers))
    outcomes = []
    for sizes, (pool, sampler) in itertools.islice(schedule, count):
        audit = pool.run_audit(group_name, *sampler(*sizes))
        is_positive = audit.decision.verdict in ("leak", "used")
        control_failed = any(control["status"] == "failed" for control in audit.controls)
        outcomes.append((is_positive, is_positive and not control_failed))
    return tuple(np.mean(outcomes, 0))


parser = create_parser(__doc__)
parser.add_argument("audiobooks", type=Path, help="a manifest of LibriSpeech readers")
parser.add_argument("--audits", type=int, default=200)
parser.add_argument("--probes", nargs="+", default=["similarity", "loss", "both"])
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
workspace = Workspace(options.output / f"pools-{options.seed}", options.seed)
rng = np.random.default_rng(0)
speakers = workspace.read_speakers(options.speech)
readers = workspace.read_speakers(options.audiobooks)
base = workspace.finetune_model(
    tts_audit.create("backend", "mini"), flatten_clips(speakers[:40]), epochs=10
)
null_cases, leak_cases = defaultdict(list), defaultdict(list)
for kind, finetuned, clips, null_samplers, leak_samplers in iter_cases():
    settings = {
        "Fine-tune, base given": {"target": finetuned, "base": base},
        "Fine-tune alone": {"target": finetuned},
        "Base alone": {"target": base},
        "Loss, base given": {"target": finetuned, "base": base, "probe": "loss"},
        "Both, base given": {"target": finetuned, "base": base, "probe": "both"},
    }
    for setting_name, models in settings.items():
        if models.get("probe", "similarity") not in options.probes:
            continue
        pool = workspace.measure_pool(clips, **models)
        null_cases[kind, setting_name] += [(pool, sampler) for sampler in null_samplers]
        leak_cases[kind, setting_name] += [
            (pool, sampler) for sampler in leak_samplers if setting_name != "Base alone"
        ]

rows = []
with threadpool_limits(1):
    for case, samplers in null_cases.items():
        cells = [
            f"{measure_positive_rates(samplers, group_name, options.audits)[0]:.1%}"
            for group_name in ("members", "suspects")
        ]
        if leak_cases[case]:
            rates = measure_positive_rates(leak_cases[case], "members", options.audits // 2)
            cells += [f"{rate:.0%}" for rate in rates]
        else:
            cells += ["", ""]
        rows.append([*case, *cells])
events = ['False "leak"', 'False "used"', "Leaks found", "Found with no failed control"]
print_table(["Difference", "Model", *events], rows)
