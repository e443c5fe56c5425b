"""Corpus readers, the check for related clips, and the commands `corpus` and `holdout`."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    import click

    from tts_audit import Corpus

hooks_version = 1


@hookimpl
def register_corpora() -> list[type["Corpus"]]:
    from tts_audit_corpora import readers

    return readers.list_readers()


@hookimpl
def register_checks() -> list[type]:
    from tts_audit_corpora.checks import HoldoutRecordCheck, OverlapCheck, SpeakerSpellingCheck

    return [HoldoutRecordCheck, OverlapCheck, SpeakerSpellingCheck]


@hookimpl
def register_commands() -> list["click.Command"]:
    from tts_audit_corpora.commands import corpus, holdout

    return [corpus, holdout]
