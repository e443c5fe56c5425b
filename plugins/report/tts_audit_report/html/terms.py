"""The report's glossary, and links from each term to its definition."""

import re

GLOSSARY = {
    "Member": (r"(?<!-)members?", "A recording, or a speaker, that the model was trained on."),
    "Non-member": (r"non-members?", "A recording, or a speaker, that it was not trained on."),
    "Suspect": (r"suspects?", "A recording that the model may have been trained on."),
    "Corpus": (r"corpus", "A collection of recordings with their transcripts."),
    "Fine-tune": (r"fine-tun(?:e|es|ed|ing)", "Further training of a public model on a corpus."),
    "Base model": (r"base(?: model)?", "The public model from before the fine-tune."),
    "Target": (r"target", "The model that was handed in to be audited."),
    "Victim": (
        r"victim",
        "A fine-tune that the audit made itself in order to attack it. It stands in for the "
        "model that you would train.",
    ),
    "Shadow": (
        r"shadows?",
        "Another fine-tune that the audit made. The attack knows what it was trained on, and so "
        "learns from it what a member looks like.",
    ),
    "Attack": (
        r"attacks?",
        "A test that gives each recording a score, from the model's speech or from its weights. "
        "Higher means more likely trained on. Scores of different attacks can't be compared.",
    ),
    "Calibrated": (
        r"calibrated",
        "Some recordings are easy for any model. A calibrated score counts only how much better "
        "the audited model does than one that never saw the recording.",
    ),
    "Weights": (
        r"weights",
        "The numbers that make up a model. Anyone who has them can compute its training loss: "
        "how badly it predicts a recording. The loss is lower on what it was trained on.",
    ),
    "Level": (
        r"(?:record|speaker) level",
        "The record level asks about one recording. The speaker level asks about a person, from "
        "samples of a few recordings each. Such a sample is called a draw.",
    ),
    "AUC": (
        r"AUC",
        "How often a member scores higher than a non-member. 0.5 is guessing, and 1 is always.",
    ),
    "FPR": (
        r"FPR|false[ -]alarms?",
        "False positive rate: the fraction of non-members that an attack classifies as members. "
        "The summary at the top calls these false alarms.",
    ),
    "TPR": (
        r"TPR",
        "True positive rate: the fraction of members that an attack detects. “TPR at 1% FPR” is "
        "that fraction when it may be wrong about 1 non-member in 100. It takes 100 non-members "
        "to measure.",
    ),
    "WER": (
        r"WER",
        "Word error rate: the words that a speech recognizer gets wrong in the model's speech, "
        "as a fraction of the words in the text. Lower means more intelligible.",
    ),
    "Accuracy": (
        r"accuracy",
        "The fraction classified correctly, with the groups balanced and the threshold chosen on "
        "other speakers. The best-threshold accuracy chooses it with hindsight, as papers do.",
    ),
    "95% interval": (
        r"(?:95% )?intervals?",
        "The range that the true figure plausibly lies in, given how many speakers and "
        "recordings were tested.",
    ),
    "p-value": (
        r"p-values?",
        "The chance of scoring this high without having been trained on. It is not the chance "
        "that the recording was unused.",
    ),
    "Flagged": (
        r"flagged",
        "Singled out as trained on. It is flagged as “recording” if it also stands out from the "
        "same speaker's non-members. Otherwise training on the voice could explain it.",
    ),
    "Control": (
        r"controls?",
        "An attempt to separate the two groups without the audited model. The blind control "
        "sees only the clips. The others ask a model that was never trained on them.",
    ),
    "Gate": (
        r"gate",
        "A limit that the model's owner set on the leak. A model passes only if it is shown to "
        "stay under that limit.",
    ),
    "Defense": (
        r"defenses?",
        "A change to how a model is trained or queried, which is meant to make it leak less.",
    ),
    "ε (epsilon)": (
        r"ε|epsilon",
        "The measure of differential privacy. It bounds how much one recording can change what a "
        "model gives away. 0 is perfect, and a value above about 10 promises little.",
    ),
}
_TERM_PATTERN = re.compile(
    "|".join(rf"(?<![\w/.=[-])({pattern})(?![\w/=-])" for pattern, _ in GLOSSARY.values()), re.I
)
_UNLINKED_TAGS = {*"a bdi blockquote button code dl h1 head label nav pre summary svg".split()}  # noqa: SIM905


def link_terms(page: str) -> str:
    """Return `page` with each term's first use per section linked. Its text must be escaped."""
    tokens = re.split(r"(?s)(<script>.*?</script>|<[^>]*>)", page)
    linked_indices, unlinked_depth = set[int](), 0

    def link_first_use(match: re.Match[str]) -> str:
        if (term_index := (match.lastindex or 1) - 1) in linked_indices:
            return match[0]
        linked_indices.add(term_index)
        return f'<a class="term" href="#term-{term_index}">{match[0]}</a>'

    for index, token in enumerate(tokens):
        if tag := re.match(r"<(/?)(\w+)", token):
            is_closing, tag_name = tag.groups()
            if tag_name in _UNLINKED_TAGS:
                unlinked_depth += -1 if is_closing else 1
            if tag_name == "section":
                linked_indices.clear()
        elif not unlinked_depth:
            tokens[index] = _TERM_PATTERN.sub(link_first_use, token)
    return "".join(tokens)
