"""Measures how often one speaker is "used", against a cohort from the same or another source."""

from itertools import permutations, product
from pathlib import Path

import numpy as np
from common import create_parser, print_table
from pools import Workspace, add_noise, attenuate, flatten_clips, limit_bandwidth
from threadpoolctl import threadpool_limits

import tts_audit
from tts_audit.data.cohort import group_by_speaker
from tts_audit.data.groups import ClipGroups
from tts_audit.pipeline.plan import make_plan
from tts_audit_checks.cohort.channel_normalization import normalize_channels
from tts_audit_checks.cohort.outliers import drop_other_sources, find_outlier_issues

SPEAKER_COUNT, COHORT_SIZE, CLIPS_PER_SPEAKER = 22, 19, 6
DEGRADATIONS = {
    "telephone": (limit_bandwidth, 8000),
    "noisy": (add_noise, 20),
    "quiet": (attenuate, 25),
}


def sample_speakers(speakers: list[list], count: int) -> list[list]:
    return [speakers[index] for index in rng.permutation(len(speakers))[:count]]


def build_claims(
    suspects: list[list], cohort: list[list], size: int = COHORT_SIZE
) -> list[tuple[list, list]]:
    """Return each of `suspects` with `size` other speakers of `cohort`, channels normalized."""
    claims = []
    for speaker_clips in suspects:
        others = [
            other for other in cohort if other[0].record.speaker != speaker_clips[0].record.speaker
        ]
        nonmembers = flatten_clips(sample_speakers(others, size))
        groups = ClipGroups({"suspects": speaker_clips, "nonmembers": nonmembers})
        normalize_channels(groups, workspace.store, is_dry_run=False)
        claims.append((groups.clips["suspects"], groups.clips["nonmembers"]))
    return claims


def is_refused(suspects: list, nonmembers: list) -> bool:
    """Return whether the suspect is an outlier, or too few speakers of its source remain."""
    groups = ClipGroups({"suspects": list(suspects), "nonmembers": list(nonmembers)})
    plan = make_plan(claim_config, groups)
    drop_other_sources(plan, workspace.store)
    plan = make_plan(claim_config, plan.groups)  # The outlier test reads the plan's rows.
    is_too_small = len(group_by_speaker(plan.groups.clips["nonmembers"])) < COHORT_SIZE
    return is_too_small or bool(find_outlier_issues(plan, workspace.store))


def is_undegraded(pairing: tuple[str, str]) -> bool:
    return not any(name in side for name in DEGRADATIONS for side in pairing)


def degrade_speakers(speakers: list[list], name: str) -> list[list]:
    clips = workspace.degrade_clips(flatten_clips(speakers), *DEGRADATIONS[name])
    return list(group_by_speaker(clips).values())


parser = create_parser(__doc__)
parser.add_argument("audiobooks", type=Path, help="a manifest of LibriSpeech readers")
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--degradations", nargs="*", choices=DEGRADATIONS, default=DEGRADATIONS)
parser.add_argument("--no-piper", action="store_true")
options = parser.parse_args()
workspace = Workspace(options.output / f"pools-{options.seed}", options.seed)
rng = np.random.default_rng(0)
speakers = workspace.read_speakers(options.speech)
base = workspace.finetune_model(
    tts_audit.create("backend", "mini"), flatten_clips(speakers[:40]), epochs=10
)
finetuned = workspace.finetune_model(
    base,
    flatten_clips(speaker_clips[:5] for speaker_clips in speakers[40:84]),
    epochs=options.epochs,
)
readers = workspace.read_speakers(options.audiobooks)
unused = {
    "speech": [clips[:CLIPS_PER_SPEAKER] for clips in speakers[84 : 84 + SPEAKER_COUNT]],
    "audiobooks": [clips[:CLIPS_PER_SPEAKER] for clips in readers[:SPEAKER_COUNT]],
}
pairings = {}
for (suspect_corpus, suspects), (cohort_corpus, cohort) in product(unused.items(), repeat=2):
    pairings[suspect_corpus, cohort_corpus] = build_claims(suspects, cohort)
    for name in options.degradations:
        pairings[f"{suspect_corpus}, {name}", cohort_corpus] = build_claims(
            degrade_speakers(suspects, name), cohort
        )
        pairings[suspect_corpus, f"{cohort_corpus}, {name}"] = build_claims(
            suspects, degrade_speakers(cohort, name)
        )
for (suspect_corpus, suspects), (cohort_corpus, cohort) in permutations(unused.items()):
    mixed_claims = []
    for suspect in suspects:
        same_corpus = [clips for clips in suspects if clips is not suspect]
        mixed_cohort = sample_speakers(same_corpus, 5) + sample_speakers(cohort, 15)
        mixed_claims += build_claims([suspect], mixed_cohort, size=20)
    pairings[suspect_corpus, f"5 of {suspect_corpus} and 15 of {cohort_corpus}"] = mixed_claims
# Half of each true suspect's clips were trained on.
trained = [speaker_clips[2 : 2 + CLIPS_PER_SPEAKER] for speaker_clips in speakers[40:84]]
true_claims = {("trained", "speech"): build_claims(trained, unused["speech"])}
for name in options.degradations:
    true_claims[f"trained, {name}", "speech"] = build_claims(
        degrade_speakers(trained[:SPEAKER_COUNT], name), unused["speech"]
    )

piper = [{"name": "piper", "model": f"en_US-{name}-medium"} for name in ("ljspeech", "john")]
models = {
    "mini": ({"target": finetuned}, pairings | true_claims),
    "mini and base": ({"target": finetuned, "base": base}, pairings | true_claims),
    "mini's loss, and base": (
        {"target": finetuned, "base": base, "probe": "loss"},
        pairings | true_claims,
    ),
    "Piper": ({"target": piper[0]}, pairings),
    "Piper and base": ({"target": piper[0], "base": piper[1]}, pairings),
}
claim_config = workspace.build_config("suspects", target=finetuned)
refusals = {
    pairing: [is_refused(*claim) for claim in pairing_claims]
    for pairing, pairing_claims in (pairings | true_claims).items()
}
for name, (settings, audits) in models.items():
    if options.no_piper and name.startswith("Piper"):
        continue
    # A refused claim is never "used". Undegraded ones run anyway, for the last column.
    selected = {
        pairing: [
            (claim, was_refused)
            for claim, was_refused in zip(pairing_claims, refusals[pairing], strict=True)
            if not was_refused or is_undegraded(pairing)
        ]
        for pairing, pairing_claims in audits.items()
    }
    all_claims = [claim for entries in selected.values() for claim, _ in entries]
    clips = {clip.key: clip for claim in all_claims for clip in flatten_clips(claim)}
    pool = workspace.measure_pool(list(clips.values()), **settings)
    rows = []
    with threadpool_limits(1):
        for pairing, entries in selected.items():
            used_refusals = [
                was_refused
                for claim, was_refused in entries
                if pool.run_audit("suspects", *claim).decision.verdict == "used"
            ]
            counts = len(refusals[pairing]), sum(refusals[pairing]), used_refusals.count(False)
            rows.append([*pairing, *counts, len(used_refusals) if is_undegraded(pairing) else ""])
    print(name)
    print_table(["Suspect", "Cohort", "Claims", "Refused", '"Used"', "With no test"], rows)
