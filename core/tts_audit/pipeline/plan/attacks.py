"""The attacks of an audit: those that the config lists, and those that it gets by default."""

from collections.abc import Iterator, Mapping
from typing import Any

from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.config.attack import Attack
from tts_audit.config.schema import Config
from tts_audit.config.sweeps import SweepPoint, format_sweep_suffix

SPEAKER_LEVEL_KEYS = {"utterances", "draws", "pooling"}
COUNT_KEYS = {"repeats", "max_repeats", "extra_repeats", "shadows"}


def iter_named_attacks(config: Config) -> Iterator[tuple[str, SweepPoint[Attack]]]:
    """Yield each attack after its name, which is unique with its level and its swept keys."""
    used_names = set()
    for index, points in enumerate([*config.attacks, *_iter_default_attacks(config)]):
        for point in points:
            attack = point.value
            sweep = {key: value for key, value in point.sweep.items() if key != "level"}
            name = attack.name or _get_default_name(attack, sweep)
            suffix = format_sweep_suffix(sweep)
            if (name, suffix, attack.level) in used_names:
                if attack.name and index < len(config.attacks):
                    raise InputError(
                        f"attacks[{index}].name: two {attack.level}-level attacks are named "
                        f"{name + suffix!r}; rename one",
                        "duplicate_attack_name",
                    )
                name += f"-{index + 1}"
            used_names.add((name, suffix, attack.level))
            yield name, SweepPoint(attack, sweep)


def _get_default_name(attack: Attack, sweep: Mapping[str, Any]) -> str:
    if attack.threat == "weights" and "probe" not in sweep:
        return attack.probe.name
    return "attack" if "scorer" in sweep else attack.scorer.name


def _iter_default_attacks(config: Config) -> Iterator[list[SweepPoint[Attack]]]:
    """Yield the default attacks, on the config's own extractor if it has one.

    A gate gets them beside the listed attacks, since a weak attack must not clear a model.
    """
    if config.attacks and not config.gate:
        return
    defaults: dict[str, Mapping[str, Any]] = {"default": {}}
    is_endpoint_only = config.attacks and config.gate and config.gate.ships == "endpoint"
    if config.has_weights and not is_endpoint_only:
        defaults |= get_registry().get_defaults()["weights_attacks"]
    listed = [point.value for sweep in config.attacks for point in sweep]
    for name, settings in defaults.items():
        for level in ("record", "speaker"):
            usable = [a for a in listed if level == "speaker" or a.extractor.gives == "frames"]
            usable.sort(key=lambda attack: (not attack.uses_generations, attack.level != level))
            extractor = {"extractor": usable[0].extractor} if usable else {}
            default = Attack.model_validate({"name": name, "level": level, **extractor, **settings})
            if default.uses_generations and not config.has_speech:
                continue
            if not any(_subsumes(attack, default, config) for attack in listed):
                yield [SweepPoint(default, {})]


def _subsumes(attack: Attack, default: Attack, config: Config) -> bool:
    """Return whether `attack` equals `default`, apart from having more repeats or shadows."""
    ignored_keys = COUNT_KEYS | (SPEAKER_LEVEL_KEYS if attack.level == "record" else set())
    chain, default_chain = attack.dump_chain(), default.dump_chain()
    if any(chain.get(key) != default_chain[key] for key in default_chain.keys() - ignored_keys):
        return False
    if attack.shadows == 0 and default.threat == "weights" and config.fine_tunes:
        return False
    if not attack.uses_generations or all(backend.ignores_seeds for backend in config.audited):
        return True
    max_repeats = max(attack.repeats, attack.max_repeats or 0)
    return attack.repeats >= default.repeats and max_repeats >= (default.max_repeats or 0)
