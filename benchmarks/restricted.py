"""The default scorer, restricted to fewer calibration models."""

from dataclasses import replace

import tts_audit
from tts_audit_standard.scorers.calibrated import Calibrated


class Restricted(Calibrated):
    """The calibrated scorer with no shadow. It uses the base only if `with_base`."""

    with_base: bool

    @property
    def needs(self) -> tts_audit.Needs:
        return replace(
            super().needs, shadow="never", base="optional" if self.with_base else "never"
        )
