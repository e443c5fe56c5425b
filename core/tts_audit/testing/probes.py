"""The contract of a probe."""

from collections.abc import Iterator

import numpy as np

from tts_audit.api.attack import View
from tts_audit.api.probe import Probe, SpeechProbe, WeightsProbe
from tts_audit.config.attack import Attack
from tts_audit.testing.fixtures import ContractContext


def check_probe_contract(probe: Probe, context: ContractContext) -> Iterator[str]:
    if not isinstance(probe, SpeechProbe | WeightsProbe):
        yield "it must subclass `SpeechProbe` or `WeightsProbe`, or it gathers nothing"
    if isinstance(probe, SpeechProbe):
        attack = Attack.model_validate({})
        clips = [
            dict.fromkeys(("similarity", "position"), np.ones((2, 3, frame_count), "f2"))
            for frame_count in (4, 5)
        ]
        match = probe.matcher(
            View(attack.query, attack.extractor, attack.aligner), "average", clips
        )
        if not match(clips).similarity.shape == match(clips).position.shape == (2, 3, 9):
            yield "the match of a row must have its clips' frames end to end"
    if isinstance(probe, WeightsProbe):
        from tts_audit.testing.toy import ToyBackend

        compute_errors, record = probe.load(ToyBackend()), context.records[0]
        first, second = ([*compute_errors(record, record.audio(), 0).values()] for _ in range(2))
        if not (first and all(np.size(part) and np.isfinite(part).all() for part in first)):
            yield "the gauge must give one or more arrays of finite numbers"
        elif not context.is_close(first, second):
            yield "the seed alone must decide any noise, so that every model gets the same"
