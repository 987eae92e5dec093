"""The circuit of a variational model, fitted to the columns of its data."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import PauliList
from sklearn.base import is_classifier

from qxor_common.checks import check_choice, check_positive_int, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.ansatz import (
    PATTERNS,
    ROTATIONS,
    basis_encoding,
    layered_ansatz,
    rename_weights,
    reuploading_circuit,
)
from qxor_qiskit.circuits.encoding import check_encoding, encoding_circuit
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.user_circuits import circuit_width, model_part
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.reduction import target_columns
from qxor_qiskit.models.vqc.interactions import interacting_pairs
from qxor_qiskit.models.vqc.readout import Readout, affine_observables, born_observables
from qxor_qiskit.models.width import fit_inputs, stated_width

ENCODINGS = ("angle", "dense", "reuploading", "basis", "amplitude", "state")
MAX_LAYERS = 1_000
# With `n_qubits=None`, scaling reduces the columns until they fit on this many qubits.
WIDEST_CHOICE = 8
# Shallow brickwork has light cones within that width, so it can take more columns as quickly.
WIDEST_BRICKWORK, SHALLOW_LAYERS = 16, 3


@dataclass(repr=False, eq=False, kw_only=True)
class VQCBase(QuantumEstimator):
    """The parameters that decide a VQC's circuit. `VQCClassifier` describes them."""

    n_layers: int = 2
    rotation: str = "ry"
    ansatz: str | QuantumCircuit | None = None

    # The fewest qubits for `n_qubits=None`.
    _narrowest: ClassVar[int] = 2

    def _readout(self, n_values: int) -> Readout:
        raise NotImplementedError

    def _qubits_read(self) -> int | None:
        """How many of the last qubits give the answer, or None if a head combines them all."""
        return None

    def _to_angles(self, X: FloatArray) -> FloatArray:
        if self._has_encoding("basis") and not 0 <= X.min() <= X.max() <= 1:
            outside = X[(X < 0) | (X > 1)][0]
            raise ValueError(f"With encoding='basis', `X` must lie in [0, 1], but has {outside:g}")
        return super()._to_angles(X)

    def _fit_query(
        self, X: FloatArray, targets: FloatArray, weights: FloatArray | None, shares: FloatArray
    ) -> Query:
        """Learn the scaling with the rows' `weights`, and what to read with their `shares`."""
        self._check_structure()
        aim = target_columns(targets.argmax(axis=1), True) if is_classifier(self) else targets
        encoding = self._fit_encoding(self._fit_columns(X), aim, weights)
        inputs, n_qubits = tuple(encoding.parameters), self.n_qubits or encoding.num_qubits
        if n_qubits < encoding.num_qubits:
            pattern = self._pattern(n_qubits)
            circuit = reuploading_circuit(inputs, n_qubits, self.n_layers, self.rotation, pattern)
        else:
            circuit = self._with_layers(encoding)
        trained = tuple(parameter for parameter in circuit.parameters if parameter not in inputs)
        observables = self._fit_observables(n_qubits, X, targets, shares)
        return self._with_states(Query(circuit, observables, inputs, trained), X)

    def _with_layers(self, encoding: QuantumCircuit) -> QuantumCircuit:
        n_qubits = encoding.num_qubits
        if isinstance(self.ansatz, QuantumCircuit):
            ansatz = rename_weights(model_part(self.ansatz, "ansatz"))
        else:
            upload = encoding if self._has_encoding("reuploading") else None
            pattern = self._pattern(n_qubits)
            ansatz = layered_ansatz(n_qubits, self.n_layers, self.rotation, upload, pattern)
        circuit = QuantumCircuit(n_qubits, name="vqc")
        circuit.compose(encoding, inplace=True, copy=False)
        circuit.compose(ansatz, inplace=True, copy=False)
        return circuit

    def _fit_observables(
        self, n_qubits: int, X: FloatArray, targets: FloatArray, shares: FloatArray
    ) -> PauliList:
        if n_read := self._qubits_read():
            return born_observables(n_qubits, n_read)
        # Brickwork joins only neighbours, so the readout must join columns that lie further apart.
        is_ours = not isinstance(self.ansatz, QuantumCircuit)
        has_angles = self._has_encoding("angle") or self._has_encoding("reuploading")
        if not (is_ours and has_angles and self._pattern(n_qubits) == "brickwork"):
            return affine_observables(n_qubits, [])
        angles = self._to_angles(X)
        n_columns = angles.shape[1]
        pairs = interacting_pairs(angles, targets, shares) if n_columns <= n_qubits else []
        # Each column has a run of qubits, of which the first is read.
        first = [math.ceil(column * n_qubits / n_columns) for column in range(n_columns)]
        return affine_observables(n_qubits, [(first[one], first[other]) for one, other in pairs])

    def _pattern(self, n_qubits: int) -> str:
        # Where few qubits are read, only a chain brings every column to them.
        is_chain = n_qubits <= WIDEST_CHOICE or self._qubits_read()
        return self.ansatz if isinstance(self.ansatz, str) else "chain" if is_chain else "brickwork"

    def _widest(self) -> int:
        is_shallow = (
            self._pattern(WIDEST_BRICKWORK) == "brickwork" and self.n_layers <= SHALLOW_LAYERS
        )
        is_packed = self._has_encoding("dense") or self._has_encoding("amplitude")
        return WIDEST_BRICKWORK if is_shallow and not is_packed else WIDEST_CHOICE

    def _check_structure(self) -> None:
        check_choice("rotation", self.rotation, ROTATIONS)
        check_positive_int("n_layers", self.n_layers, at_most=MAX_LAYERS)
        if not isinstance(self.encoding, QuantumCircuit):
            check_choice("encoding", self.encoding, ENCODINGS)
        if self.ansatz is None or (isinstance(self.ansatz, str) and self.ansatz in PATTERNS):
            return
        if not isinstance(self.ansatz, QuantumCircuit):
            raise invalid("ansatz", "'chain', 'brickwork', a QuantumCircuit or None", self.ansatz)
        if not self.ansatz.num_parameters:
            raise ValueError("`ansatz` must have parameters to train, but has none")
        if self._has_encoding("reuploading"):
            raise ValueError("encoding='reuploading' needs the built-in layers: set `ansatz=None`")
        for name in ("n_layers", "rotation"):
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(f"`{name}` has no effect with your own `ansatz`: leave it out")

    def _fit_encoding(
        self, X: FloatArray, targets: FloatArray, weights: FloatArray | None
    ) -> QuantumCircuit:
        """Learn the scaling, choose the width, and return the circuit that encodes a row."""
        if isinstance(self.encoding, QuantumCircuit):
            template: str | QuantumCircuit = model_part(check_encoding(self.encoding), "encoding")
        else:
            template = "angle" if self.encoding in ("reuploading", "basis") else self.encoding
        widths = {name: circuit_width(getattr(self, name)) for name in ("encoding", "ansatz")}
        n_read = self._qubits_read() or 1
        takes_bits = self._has_encoding("basis")
        width = stated_width(self.n_qubits, **widths)
        if width and width < n_read:
            raise invalid("n_qubits", f"at least {n_read} to read the classes as outcomes", width)
        if width and self._has_encoding("reuploading"):
            # No column is lost: `_fit_query` folds a wider encoding onto `n_qubits`.
            width = max(width, X.shape[1])
        stated = not takes_bits and self.scale, template, width
        self.scaling_, n_qubits, n_inputs = fit_inputs(
            X,
            weights,
            *stated,
            widest=self._widest(),
            widen=partial(max, self._narrowest, n_read),
            backend=self.backend,
            targets=targets,
        )
        if self.n_qubits and self._has_encoding("reuploading"):
            # Scaling drops constant columns.
            n_qubits = max(self.n_qubits, n_inputs)
        if takes_bits:
            return basis_encoding(n_inputs, n_qubits)
        return encoding_circuit(template, n_qubits, n_inputs)
