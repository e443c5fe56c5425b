"""holdout.json, by which an audit recognizes the two lists as a random split."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tts_audit import Clip, InputError, compute_digest, read_json
from tts_audit.config import WEIGHT_OPTIONS, Config

RECORD_FILE = "holdout.json"
LIST_NAMES = {"members": "train", "nonmembers": "held-out"}
MTIME_TOLERANCE_SECONDS = 2


def hash_clips(clips: Iterable[Clip]) -> str:
    return compute_digest(sorted(clip.stats.digest for clip in clips))


def verify_holdout_record(
    config: Config, clips: Mapping[str, list[Clip]]
) -> tuple[bool, list[str]]:
    """Return whether the groups in `clips` are exactly those of a recorded split, and notes."""
    list_path = getattr(config.data.members, "path", None)
    if not (list_path and (path := Path(list_path).parent / RECORD_FILE).is_file()):
        return False, []
    record = read_json(path)
    entries = (record.get(group) for group in LIST_NAMES)
    expected = [entry.get("hash") if isinstance(entry, dict) else None for entry in entries]
    actual = [hash_clips(clips[group]) for group in LIST_NAMES]
    if actual == expected[::-1]:
        message = "data: `members` is the held-out list and `nonmembers` the other; swap them"
        raise InputError(message, "swapped_lists")
    if actual != expected:
        note = f"The lists are not as {RECORD_FILE} records them, so they count as chosen by you."
        return False, [note]
    for weights in _iter_weight_paths(config):
        mtime = max(file.stat().st_mtime for file in [weights, *weights.rglob("*")])
        if mtime < record["drawn"] - MTIME_TOLERANCE_SECONDS:
            raise InputError(
                f"target: {weights} was saved before the lists were split, so it may have been "
                f"trained on the held-out clips too. Train again on the training list. If this "
                f"split only repeats an earlier one, delete {path}",
                "weights_predate_split",
            )
    return True, ["`tts-audit holdout` drew these lists at random, so no control has a veto."]


def _iter_weight_paths(config: Config) -> Iterator[Path]:
    """Yield each target's adapter or, if it has none, its checkpoint."""
    for point in config.target:
        options = (getattr(point.value, option, None) for option in reversed(WEIGHT_OPTIONS))
        value = next(filter(None, options), ())
        paths = value if isinstance(value, tuple) else [value]
        yield from (path for path in paths if isinstance(path, Path))
