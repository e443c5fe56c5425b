"""The float32 matrix product that dominates the time of attention and alignment."""

import torch
from torch import Tensor


def compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    """Return the dot product of each row of `left` with each row of `right`."""
    # NumPy's BLAS is twice as fast as torch's on AMD, but their two thread pools would contend.
    if left.is_cpu and torch.get_num_threads() == 1:
        return torch.from_numpy(left.numpy() @ right.numpy().mT)
    return left @ right.mT
