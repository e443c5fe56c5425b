"""The base class of what `register_reporters` returns."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tts_audit.api.registry import list_registered

if TYPE_CHECKING:
    from tts_audit.pipeline.state import DecidedAudit
    from tts_audit.results.loader import Audit
    from tts_audit.results.schema import Results


class Reporter(ABC):
    """Writes one file into the output directory. Set `file_name`, and define `render`."""

    file_name: ClassVar[str]
    private_directory: ClassVar[str | None] = None
    """The subdirectory that `write_private_files` writes to, if any."""

    @abstractmethod
    def render(self, audit: "Audit") -> str:
        """Return the file's text, from the stored results alone."""

    def annotate(self, results: "Results", audit: "DecidedAudit") -> None:  # noqa: B027
        """Add text or figures to `results` before they are stored. It must change no verdict."""

    def write_private_files(self, audit: "DecidedAudit") -> None:  # noqa: B027
        """Write the audio or transcripts that `render` needs."""

    def list_private_files(self, directory: Path) -> list[Path]:
        """Return the files that `write_private_files` wrote in `directory`, for `clean`."""
        return []

    def has_private_data(self, path: Path) -> bool:
        """Return whether the report at `path` embeds private files. `clean` then rewrites it."""
        return False


def create_reporters() -> list[Reporter]:
    """Return an instance of each registered reporter."""
    return [cls() for cls in list_registered("register_reporters")]
