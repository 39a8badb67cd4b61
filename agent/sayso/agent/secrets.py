"""Masks secrets in a value that has unmasked arguments, such as a `Review` or a `Step`."""

from sayso.gate._masking.outputs import build_thread_mask, mask_output

__all__ = ["build_thread_mask", "mask_output"]
