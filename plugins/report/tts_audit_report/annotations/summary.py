"""The answer to the user's question, in plain words."""

from tts_audit import Threat
from tts_audit.decision import Decision, Qualifier, Verdict, combine_verdicts
from tts_audit.pipeline import Plan
from tts_audit.results import (
    UNDEFENDED,
    Result,
    Summary,
    format_percent,
    list_verdicts,
    pluralize,
    supports_low_fpr,
)

HEADLINES: dict[tuple[Verdict, Qualifier], str] = {
    ("leak", ""): "The model leaks its training data.",
    ("leak", "under_limit"): (
        "The model leaks some of its training data, but less than the gate's limit."
    ),
    ("leak", "maybe_over_limit"): (
        "The model leaks its training data, perhaps more than the gate's limit."
    ),
    ("leak", "weights_only"): (
        "Behind an endpoint, the model stays under the gate's limit. Its weights leak the "
        "training data."
    ),
    ("leak", "weights_and_maybe_endpoint"): (
        "Behind an endpoint, the model may be over the gate's limit. Its weights leak the "
        "training data."
    ),
    ("no leak found", ""): "These attacks found no leak.",
    ("no leak found", "under_limit"): "These attacks found no leak over the gate's limit.",
    ("inconclusive", ""): "The audit can't tell whether the model leaks.",
}
CERTAINTY: dict[Verdict, str] = {
    "leak": "A model that leaked nothing would get this verdict at most 1 time in 20.",
    "used": "Recordings that were not used would get this verdict at most 1 time in 20.",
    "no leak found": (
        "A model with a leak that these attacks can see, above the limit that was tested, would "
        "get this verdict at most 1 time in 20."
    ),
    "inconclusive": "The evidence supports neither answer, so rely on neither.",
}
THREATS: dict[Threat, str] = {
    "endpoint": "For anyone who can call the model,",
    "weights": "For anyone who has its weights,",
}
THREAT_VERDICTS: dict[Verdict, str] = {
    "leak": "it leaks",
    "no leak found": "these attacks found no leak",
    "inconclusive": "the audit can't tell whether it leaks",
}
RECIPE_CAVEAT = (
    "These figures are an estimate for the recipe. They were not measured on your checkpoint."
)
INCONCLUSIVE_CLAIM = "The audit can't tell whether this voice or these recordings were used."
RECORDINGS_USED = "The evidence {} that the model was trained on some or all of these recordings."
VOICE_USED = "The model sounds {} like this voice than like others: {} evidence that it was used."
USED_HEADLINES = {
    ("recordings", "strong"): RECORDINGS_USED.format("shows"),
    ("recordings", "weak"): RECORDINGS_USED.format("suggests"),
    ("speakers", "strong"): VOICE_USED.format("far more", "strong"),
    ("speakers", "weak"): VOICE_USED.format("more", "weak"),
}
"""By the unit that the test permutes, and by the decision's qualifier."""


def build_summary(plan: Plan, all_results: list[Result], decision: Decision) -> Summary:
    """Return the summary of `decision` on the undefended models, with no warnings yet."""
    results = [result for result in all_results if result["defense"] == UNDEFENDED]
    if plan.kind == "claim":
        summary = _summarize_claim(results, decision)
    else:
        summary = _summarize_leak(results, plan, decision)
    summary["evidence"] += _describe_regurgitation(results)
    return summary


def _describe_regurgitation(results: list[Result]) -> list[str]:
    """Return a sentence on the `results` that test regurgitation, if there are any."""
    matching = [r for r in results if r.get("regurgitation") and r["level"] == "record"]
    if not matching:
        return []
    answers = {
        "no leak found": "the model was not found to give the recording back",
        "inconclusive": "the audit can't tell whether the model gives the recording back",
    }
    positive_answer = "the model gives back enough of a training recording to tell it from others"
    answer = answers.get(combine_verdicts(list_verdicts(matching)), positive_answer)
    return [f"Regurgitation: given only the text and another clip of the speaker, {answer}."]


def _summarize_leak(results: list[Result], plan: Plan, decision: Decision) -> Summary:
    has_weights = any(result["threat"] == "weights" for result in results)
    evidence = []
    for threat, opening in THREATS.items():
        threat_results = [result for result in results if result["threat"] == threat]
        if threat_results and has_weights:
            evidence.append(f"{opening} {THREAT_VERDICTS[decision.threat_verdicts[threat]]}.")
        for level in ("record", "speaker"):
            evidence += _describe_strongest(threat_results, level)
    limits = ["A stronger attack may find more. A record that is not flagged may still be exposed."]
    if not has_weights:
        limits.append("These attacks used only speech. Anyone who gets the weights can find more.")
    if not plan.config.target:
        evidence.append(RECIPE_CAVEAT)
        limits.append("This describes a trial fine-tune with this recipe, not any released model.")
    headline = HEADLINES[decision.verdict, decision.qualifier]
    return _create_summary(decision.verdict, headline, evidence, limits, [])


def _describe_strongest(results: list[Result], level: str) -> list[str]:
    """Return the evidence of the strongest valid one of `results` at `level`, if there is one."""
    rated = [r for r in results if r["level"] == level and r["auc"] is not None and not r["void"]]
    if not rated:
        return []
    best = max(rated, key=lambda result: (result["verdict"] == "leak", result["auc"] or 0))
    return [_describe_rates(best), *_describe_adjusted(best), *_describe_test(best)]


def _describe_test(result: Result) -> list[str]:
    """Return the deciding p-value, where the pooled AUC alone would suggest another verdict."""
    is_above_chance = (result["auc_interval"] or [0])[0] > 0.5
    if is_above_chance == (result["verdict"] == "leak"):
        return []
    return [
        f"The test that decides allows for differences between speakers, for the number of "
        f"attacks and for a leak in a few recordings. Its p-value is {result['p_value']:.2g}, and "
        "a finding needs 0.05 or less."
    ]


def _describe_rates(result: Result) -> str:
    auc = result["auc_interval"] or []
    tpr = result["tpr_at_1pct_fpr_interval"] or []
    units = "recordings" if result["level"] == "record" else "voices"
    estimate, low, high = map(format_percent, (result["tpr_at_1pct_fpr"] or 0, *tpr))
    is_unseen = result["chain"].get("clips") == "unseen"
    opening = "From clips that were never trained on, the" if is_unseen else "The"
    finding = f"tries to tell the {units} that were trained on from others"
    if supports_low_fpr(result):
        finding = (
            f"detects {estimate} of the {units} that were trained on (95% interval {low} to "
            f"{high}) while accusing 1% of the others"
        )
    sentence = (
        f'{opening} attack "{result["attack"]}" {finding}. Its AUC is '
        f"{result['auc']:.2f} ({auc[0]:.2f} to {auc[1]:.2f}); chance is 0.5."
    )
    if (mixed := result["mixed_draws"]) and mixed["auc"] is not None:
        sentence += f" Where the clips may be training clips too, it is {mixed['auc']:.2f}."
    return sentence


def _describe_adjusted(result: Result) -> list[str]:
    if not (adjusted := result.get("adjusted")):
        return []
    figure = f"the probability is {adjusted['p_value'] or 1:.3g}"
    if auc := adjusted["auc_interval"]:
        figure = f"the AUC is {adjusted['auc']:.2f} ({auc[0]:.2f} to {auc[1]:.2f})"
    return [f"After taking out all that the clips themselves and the controls explain, {figure}."]


def _summarize_claim(results: list[Result], decision: Decision) -> Summary:
    primary = max(results, key=lambda result: result["decides"])
    is_used, test = decision.verdict == "used", primary["set_test"]
    evidence = []
    limits = ["A recording is flagged where it stands out. Not flagged never means not used."]
    if test and not primary["void"]:
        among = "other voices" if test["permuted"] == "speakers" else "non-members"
        evidence.append(
            f"If none of it had been used, the suspects would score this high among the {among} "
            f'with probability {test["p_value"]:.3g} (attack "{primary["attack"]}", '
            f"{primary['level']} level). A finding needs 0.05 or less."
        )
        evidence += _describe_adjusted(primary)
        if margin := test.get("margin"):
            evidence.append(
                f"In standard deviations above the cohort's mean, the suspect scores "
                f"{margin[0]:.1f} and the highest other voice {margin[1]:.1f}."
            )
    if is_used:
        for result in results:
            unit = "recording" if result["level"] == "record" else "voice"
            flagged = pluralize(result["flagged"], unit)
            evidence.append(f'The attack "{result["attack"]}" flags {flagged}.')
    if test and test["permuted"] == "speakers":
        limits.append(
            "This speaks of the voice, not of any one recording. A model that was trained on a "
            "very similar voice, or in the same studio, could sound as close."
        )
        step = "To test single recordings, make fresh ones on the same equipment as non-members."
    else:
        limits.append(
            "This assumes that the non-members were made in the same way as the suspects."
        )
        step = "More non-members from the same sessions and equipment make the test sharper."
    steps = ["Keep this directory: it holds the model's generations."] if is_used else []
    headline = INCONCLUSIVE_CLAIM
    if is_used and test:
        headline = USED_HEADLINES[test["permuted"], decision.qualifier]
    return _create_summary(decision.verdict, headline, evidence, limits, [*steps, step])


def _create_summary(
    verdict: Verdict, headline: str, evidence: list[str], limits: list[str], steps: list[str]
) -> Summary:
    return {
        "verdict": verdict,
        "headline": headline,
        "certainty": CERTAINTY[verdict],
        "evidence": evidence,
        "warnings": [],
        "limits": limits,
        "next_steps": steps,
    }
