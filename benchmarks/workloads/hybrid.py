"""Training steps of a PyTorch network with a quantum layer between two linear ones.

One more workload solves u' = -u, as the manual does, so its loss holds a derivative.
All start from the same weights, and the losses must agree.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp

from benchmarks.problems import Call
from benchmarks.workload import OURS, Workload

BATCH, LAYERS = 32, 3


def _circuit(width: int) -> tuple[QuantumCircuit, ParameterVector, ParameterVector]:
    inputs, weights = ParameterVector("x", width), ParameterVector("w", LAYERS * width)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.rx(inputs[qubit], qubit)
    for index, weight in enumerate(weights):
        circuit.ry(weight, index % width)
        if index % width == width - 1:
            circuit.cx(range(width), [*range(1, width), 0])
    return circuit, inputs, weights


def _ours(width: int) -> object:
    from qxor_qiskit.torch import QuantumLayer

    return QuantumLayer(*_circuit(width))


def _pennylane(device: str, method: str, width: int) -> object:
    import pennylane as qml

    @qml.qnode(qml.device(device, wires=width), interface="torch", diff_method=method)
    def circuit(inputs: object, weights: object) -> list[object]:
        qml.AngleEmbedding(inputs, range(width))
        qml.BasicEntanglerLayers(weights, range(width), rotation=qml.RY)
        return [qml.expval(qml.Z(wire)) for wire in range(width)]

    return qml.qnn.TorchLayer(circuit, {"weights": (LAYERS, width)})


def _connector(width: int) -> object:
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    circuit, inputs, weights = _circuit(width)
    observables = [SparsePauliOp.from_sparse_list([("Z", [q], 1)], width) for q in range(width)]
    network = EstimatorQNN(
        circuit=circuit,
        observables=observables,
        input_params=inputs,
        weight_params=weights,
        input_gradients=True,
        default_precision=0.0,
    )
    layer = TorchConnector(network)
    layer.register_forward_hook(lambda _, rows, values: values.double())
    return layer


def _training(make_layer: Callable[[int], object], width: int, n_steps: int) -> Call:
    import torch

    linear = torch.nn.Linear
    network = torch.nn.Sequential(linear(6, width), make_layer(width), linear(width, 1)).double()
    rng = np.random.default_rng(0)
    x, y = (torch.from_numpy(rng.normal(size=(BATCH, size))) for size in (6, 1))
    start = torch.from_numpy(rng.uniform(-1, 1, sum(map(torch.numel, network.parameters()))))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)

    def train() -> list[float]:
        torch.nn.utils.vector_to_parameters(start.clone(), network.parameters())
        losses = []
        for _ in range(n_steps):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(network(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return train


def _workload(width: int) -> Workload:
    layers = {
        OURS: (_ours, 100),
        "default.qubit": (partial(_pennylane, "default.qubit", "backprop"), 10),
        "lightning.qubit": (partial(_pennylane, "lightning.qubit", "adjoint"), 3),
    }
    if width <= 4:
        # On more qubits its steps take many seconds each.
        layers["TorchConnector"] = (_connector, 2)
    return Workload(
        name=f"torch-{width}",
        title=f"PyTorch training, {width} qubits, batches of {BATCH}",
        contenders={name: partial(_training, make, width, n) for name, (make, n) in layers.items()},
        target=10,
        unit="step",
        # TorchConnector rounds its output to single precision.
        tolerance=1e-6,
    )


def _our_solution() -> object:
    from qxor_qiskit.torch import QuantumLayer

    time, circuit = Parameter("t"), QuantumCircuit(2)
    circuit.ry(time, 0)
    circuit.ry(time / 2, 1)
    return QuantumLayer(circuit.compose(real_amplitudes(2, reps=2)), [time], observables=["Z0"])


def _pennylane_solution() -> object:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=2), interface="torch", diff_method="backprop")
    def circuit(inputs: object, weights: object) -> object:
        qml.RY(inputs[:, 0], 0)
        qml.RY(inputs[:, 0] / 2, 1)
        for index, weight in enumerate(weights):
            if index in (2, 4):
                qml.CNOT([0, 1])
            qml.RY(weight, index % 2)
        return qml.expval(qml.Z(0))

    return qml.qnn.TorchLayer(circuit, {"weights": 6})


def _solving(make_layer: Callable[[], object], n_steps: int) -> Call:
    import torch

    layer = make_layer().double()
    t = torch.linspace(0, 1, 20, dtype=torch.float64)[:, None].requires_grad_()
    start = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, 6))
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

    def train() -> list[float]:
        torch.nn.utils.vector_to_parameters(start.clone(), layer.parameters())
        losses = []
        for _ in range(n_steps):
            optimizer.zero_grad()
            u = 1 + 2 * t * layer(t).reshape(t.shape)
            [slope] = torch.autograd.grad(u.sum(), t, create_graph=True)
            loss = (slope + u).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return train


_EQUATION = Workload(
    name="torch-equation",
    title="PyTorch, u' = -u on 2 qubits at 20 points",
    contenders={
        OURS: partial(_solving, _our_solution, 50),
        "default.qubit": partial(_solving, _pennylane_solution, 10),
    },
    target=5,
    unit="step",
)

WORKLOADS = [_workload(4), _workload(8), _workload(12), _EQUATION]
