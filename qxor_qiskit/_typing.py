"""Type aliases that every layer uses."""

import os
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from qiskit.primitives import BaseSamplerV2
    from qiskit.providers import BackendV2
    from qiskit_ibm_runtime import Session

FloatArray = NDArray[np.float64]
ComplexArray = NDArray[np.complex128]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
FilePath = str | os.PathLike[str]
RandomState = int | np.random.Generator | np.random.RandomState | None
# What `backend=` takes. It is text, since IBM's runtime is slow to import.
BackendLike: TypeAlias = "BackendV2 | BaseSamplerV2 | Session | str | None"
# What `shots=` takes.
Shots: TypeAlias = int | Literal["auto"] | None
