"""The types of results.json and scores.csv. Neither contains a transcript."""

from typing import Any, Literal, NotRequired, TypedDict

from tts_audit.decision.verdicts import GateStatus, Verdict
from tts_audit.statistics.figures import Curve, Epsilon, Interval, Rates, SetTest

FORMAT = 1
UNDEFENDED = "none"
REMOVAL_NOTE = (
    "Removing the most exposed from the training list protects those alone. In the project's "
    "benchmark, other recordings then took their place, and no fewer were detected than before."
)


class Slice(Rates):
    """The rates of the rows for which the property `by` has `value`."""

    by: str
    meaning: NotRequired[str]
    value: str
    stands_out: NotRequired[bool]
    """Whether it leaks significantly more than the whole, corrected for the slice count."""


class Adjusted(Rates):
    """The rates of the scores minus what the clips' features and the control models predict."""

    p_value: float | None
    """In a claim: the p-value of the set test."""


class Failures(TypedDict):
    """The counts of one group's rows and generations, and of those that failed."""

    rows: int
    lost_rows: int
    """Rows with no usable generation. They are not in scores.csv."""
    generations: int
    failed_generations: dict[str, int]
    """The audited model's, by reason."""


class MixedDraws(Rates):
    """The rates for draws from all of a trained speaker's clips, as in the paper."""

    verdict: Verdict


class Figures(Rates):
    """The part of a result that follows from its scores and its validity issues."""

    verdict: Verdict
    p_value: NotRequired[float | None]
    """The p-value that decided, with all corrections. The pooled AUC and TPR do not decide."""
    issues: NotRequired[list[str]]
    """The code of each entry of `void`."""
    decides: bool
    """In a claim, whether this is the one test that decides. The others only add detail."""
    suspects: int
    speakers: int
    acc: float | None
    """Balanced accuracy, with each row classified by a threshold fitted on other speakers."""
    acc_interval: Interval | None
    best_threshold_acc: float | None
    roc: Curve | None
    adjusted: NotRequired[Adjusted | None]
    """None if tts-audit randomized the split, or no control could run."""
    seen_speakers: Rates | None
    """Against only those non-members whose speaker was trained on."""
    flagged: int
    """The number of recordings or speakers that are flagged at an FDR of 5%."""
    smallest_p: float
    set_test: SetTest | None
    void: list[str]
    """The message of each validity issue that makes this result inconclusive."""
    notes: list[str]


class Result(Figures):
    """One attack on one model at one level."""

    attack: str
    defense: str
    level: Literal["record", "speaker"]
    threat: Literal["endpoint", "weights"]
    """The access that the attacker needs."""
    regurgitation: NotRequired[bool]
    """Whether the model was never given the recording, only another clip of its speaker."""
    sweep: dict[str, Any]
    """The swept keys of the attack and the model. `attack` ends with them, in brackets."""
    chain: dict[str, Any]
    method: str
    """The scorer's description of its method."""
    mixed_draws: MixedDraws | None
    """Set if the speaker level's main rates are for clips that were never trained on."""
    slices: list[Slice]
    epsilon: Epsilon | None
    failures: dict[str, Failures]
    """By group: members, suspects, nonmembers."""


class Control(TypedDict):
    """A test of whether the groups differ by more than membership."""

    name: Literal["base", "reference", "blind"]
    level: str
    chain: str
    """For the base control, the attack components whose similarity was used."""
    status: Literal["passed", "failed", "skipped"]
    auc: float | None
    auc_interval: Interval | None
    """Widened for the number of controls."""
    note: str


class GateCheck(TypedDict):
    """The result of checking one attack against the gate's limit."""

    attack: str
    level: str
    status: Literal["pass", "fail", "inconclusive", "skipped"]
    reason: NotRequired[str]
    """The code of the rule that gave the status."""
    tpr: float | None
    """The worst case over the comparisons that the split allows."""
    interval: Interval | None
    note: str


class GateResult(TypedDict):
    """The gate's limit and status, and the checks that determined it."""

    status: GateStatus
    max_tpr: float
    at_fpr: float
    ships: NotRequired[Literal["endpoint", "weights"]]
    candidates: NotRequired[int]
    """The number of checkpoints from which the target was selected. A pass is corrected for it."""
    checks: list[GateCheck]
    choice: NotRequired[str | None]
    """The name of the model to ship: of those that pass, the one that costs least in quality."""


class ModelResult(TypedDict):
    """One audited model: the undefended one, or one with a defense."""

    name: str
    defense: str
    sweep: dict[str, Any]
    """The swept keys of `target`, `base` and `finetune`."""
    gate: str | None
    """Its own gate status, with alpha for a false pass divided among all the models."""
    backend: dict[str, Any] | None
    """The config that loads it."""
    hash: str | None
    defense_sweep: dict[str, Any]
    stack: list[dict[str, Any]]
    training: dict[str, Any]
    """Steps taken, and what a defense reports, such as the epsilon spent."""
    quality: dict[str, Any] | None
    """clips, wer, wer_interval, speaker_similarity, speaker_similarity_interval, extractor."""


class Summary(TypedDict):
    """The verdict and its explanation, in prose."""

    verdict: Verdict
    headline: str
    certainty: NotRequired[str]
    evidence: list[str]
    warnings: list[str]
    """Failed controls, small samples and the like. They belong beside the verdict."""
    limits: list[str]
    next_steps: list[str]


class Results(TypedDict):
    """The content of results.json."""

    format: int
    kind: Literal["experiment", "labelled", "claim"]
    summary: Summary
    results: list[Result]
    skipped: list[dict[str, str]]
    """attack, level and reason."""
    models: list[ModelResult]
    controls: list[Control]
    gate: GateResult | None
    left_out: dict[str, dict[str, int]]
    """Clips, by group and reason."""
    notes: list[str]
    provenance: dict[str, Any]
    """config, versions, models (role, hash, checkpoint, facts), data, reuse, platform, finished."""


class ScoreLine(TypedDict):
    """One row of scores.csv."""

    attack: str
    defense: str
    level: str
    id: str
    speaker: str
    member: int | None
    score: float
    p_value: float | None
    flagged: int | None
    finding: str


def pluralize(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage, never rounded to 0% or 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.0%}" if 0.095 <= fraction <= 0.99 else f"{round(100 * fraction, 1):g}%"


def filter_model_results(model: ModelResult, results: list[Result]) -> list[Result]:
    """Return the `results` with the defense and the sweep values of `model`."""
    with_defense = (result for result in results if result["defense"] == model["defense"])
    return [result for result in with_defense if model["sweep"].items() <= result["sweep"].items()]


def list_verdicts(results: list[Result]) -> list[Verdict]:
    """Return the verdicts of `results` and of their mixed draws."""
    mixed_draws = filter(None, (result["mixed_draws"] for result in results))
    return [
        *(result["verdict"] for result in results),
        *(mixed["verdict"] for mixed in mixed_draws),
    ]


def supports_low_fpr(result: Result, rates: Rates | None = None) -> bool:
    """Return whether `result`, or its subset `rates`, has the 100 non-members for 1% FPR."""
    draws = result["chain"]["draws"] if result["level"] == "speaker" else 1
    return (rates or result)["nonmembers"] >= 100 * draws
