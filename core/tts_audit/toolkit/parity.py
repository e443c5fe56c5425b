"""Verifies, when a model loads, that an optimized code path matches the library's output."""

from typing import TYPE_CHECKING

from tts_audit.api.errors import AuditError

if TYPE_CHECKING:
    from torch import Tensor


def check_parity(
    what: str, found: "Tensor", expected: "Tensor", tolerance: float, remedy: str
) -> None:
    """Raise `AuditError` unless `found` matches `expected` within the relative `tolerance`.

    Each slice along the first axis is compared by its L2 norm. The error names the computation
    `what`, and ends with the hint `remedy`.
    """
    if found.shape == expected.shape:
        pairs = zip(found.float(), expected.float(), strict=True)
        if all((actual - target).norm() <= tolerance * target.norm() for actual, target in pairs):
            return
    raise AuditError(
        f"{what} differs from its library's own result, so the audit would be wrong. Either the "
        f"weights are not finite, or a library has changed: {remedy}.",
        code="parity_mismatch",
    )
