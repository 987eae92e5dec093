"""Compiling kernels with Numba."""

from collections.abc import Callable

from numba import njit


def cached_kernel(function: Callable[..., None], **options: object) -> Callable[..., None]:
    """`function` compiled, and kept on disk if there is anywhere to keep it."""
    try:
        return njit(nogil=True, cache=True, **options)(function)  # type: ignore[call-overload]
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return njit(nogil=True, **options)(function)  # type: ignore[call-overload]
