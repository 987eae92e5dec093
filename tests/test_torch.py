import copy
import io
from functools import partial

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector

torch = pytest.importorskip("torch")
from qxor_qiskit.torch import QuantumLayer  # noqa: E402


def layer_of(**settings):
    """Inputs and weights meet in one angle, and a weight turns two gates."""
    encoding, ansatz = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
    circuit = encoding.compose(ansatz)
    circuit.crx(encoding.parameters[0] * ansatz.parameters[1], 1, 0)
    torch.manual_seed(0)
    return circuit, QuantumLayer(circuit, encoding.parameters, **settings).double()


def test_values_are_those_of_statevectors():
    circuit, layer = layer_of()
    _, chances = layer_of(observables="probabilities")
    x = torch.rand(2, 3, 2, dtype=torch.float64)
    state = Statevector(circuit.assign_parameters([*x[1, 2].tolist(), *layer.weight.tolist()]))
    assert layer(x).shape == (2, 3, 2)
    operator = SparsePauliOp(["XZ", "II", "YY"], [0.5, 2, -1])
    summed = layer_of(observables=operator)[1](x)[1, 2].tolist()
    assert summed == pytest.approx([state.expectation_value(operator).real])
    expected = [state.expectation_value(Pauli(label)).real for label in ("IZ", "ZI")]
    np.testing.assert_allclose(layer(x)[1, 2].detach(), expected, atol=1e-12)
    np.testing.assert_allclose(chances(x)[1, 2].detach(), state.probabilities(), atol=1e-12)


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("observables", [["X0 Y1", "Z1"], "probabilities"])
def test_gradcheck(backend, observables):
    _, layer = layer_of(backend=backend, observables=observables)
    x = torch.rand(2, 2, dtype=torch.float64, requires_grad=True)

    def call(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    assert torch.autograd.gradcheck(call, (x, layer.weight), fast_mode=backend is not None)


def test_gradgradcheck_through_any_angle_and_a_layer_that_feeds_itself():
    x, w, circuit = ParameterVector("x", 2), ParameterVector("w", 2), QuantumCircuit(2)
    circuit.u(x[0].sin() * w[0], w[1] ** 2, 2 * x[1] + 1, 0)
    circuit.ry((x[1] / 3).arccos() - w[1].conjugate().exp(), 1)
    circuit.cry(w[0], 0, 1)
    circuit.rzx(x[0] * x[1], 1, 0)
    torch.manual_seed(0)
    layer = QuantumLayer(circuit, x, observables=["X0 Y1", "Z1"]).double()
    rows = torch.rand(2, 2, dtype=torch.float64, requires_grad=True)

    def twice(rows, weight):
        once = partial(torch.func.functional_call, layer, {"weight": weight})
        return once(once(rows))

    arguments = rows, layer.weight
    assert torch.autograd.gradcheck(twice, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(twice, arguments, check_fwd_over_rev=True)
    # That compares second derivatives only with the first ones that were made for them.
    plain, kept = (
        torch.autograd.grad(twice(*arguments).sum(), arguments, create_graph=keep)
        for keep in (False, True)
    )
    torch.testing.assert_close(kept, plain)


def cosine_layer(**settings):
    """Its value is cos(t + 0.3)."""
    t, circuit = Parameter("t"), QuantumCircuit(1)
    circuit.ry(t + Parameter("w"), 0)
    layer = QuantumLayer(circuit, [t], **settings).double()
    torch.nn.init.constant_(layer.weight, 0.3)
    return layer, torch.linspace(0, 1, 4, dtype=torch.float64)[:, None].requires_grad_()


def slope(values, t):
    return torch.autograd.grad(values.sum(), t, create_graph=True)[0]


def test_a_loss_that_holds_a_derivative_has_the_right_gradient():
    layer, t = cosine_layer()
    u = layer(t)
    (u + slope(u, t)).square().mean().backward()
    assert layer.weight.grad.item() == pytest.approx((-2 * torch.cos(2 * t + 0.6)).mean().item())
    assert layer.weight.grad.item() == pytest.approx(0.043, abs=5e-4)


def test_derivatives_of_any_order():
    layer, t = cosine_layer()
    u = layer(t)
    for order in range(1, 5):
        u = slope(u, t)
        torch.testing.assert_close(u, torch.cos(t + 0.3 + order * torch.pi / 2))
    functional, cosines = torch.autograd.functional, torch.cos(t + 0.3)
    hessian = functional.hessian(lambda t: layer(t).sum(), t)
    torch.testing.assert_close(hessian.reshape(4, 4), -cosines[:, 0].diag())
    torch.testing.assert_close(functional.jvp(layer, t, t)[1], -t * torch.sin(t + 0.3))


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_transforms_nest(outer, inner):
    layer, t = cosine_layer()
    outer, inner = getattr(torch.func, outer), getattr(torch.func, inner)
    second = outer(inner(lambda t: layer(t).sum()))
    with torch.no_grad():
        torch.testing.assert_close(torch.vmap(second)(t).reshape(4, 1), -torch.cos(t + 0.3))
        third = torch.vmap(outer(second))(t)
        torch.testing.assert_close(third.reshape(4, 1), torch.sin(t + 0.3))


@pytest.mark.parametrize("backend", [None, "aer"])
def test_vmap_gives_a_gradient_for_each_row_and_each_set_of_weights(backend):
    layer, t = cosine_layer(backend=backend)

    def call(weight, row):
        return torch.func.functional_call(layer, {"weight": weight}, row).sum()

    by_row = torch.vmap(torch.func.grad(call), in_dims=(None, 0))
    weights = torch.tensor([[0.1], [2.0]], dtype=torch.float64)
    found = torch.vmap(by_row, in_dims=(0, None))(weights, t.detach())
    torch.testing.assert_close(found, -torch.sin(t + weights[:, None]))


def test_a_backend_gives_first_derivatives_and_refuses_more():
    layer, t = cosine_layer(backend="aer")
    plan = layer.plan(t)
    first = slope(layer(t), t)
    torch.testing.assert_close(first, -torch.sin(t + 0.3))
    assert layer.executor.usage == plan
    for second in (
        first.sum().backward,
        lambda: torch.autograd.functional.hessian(lambda t: layer(t).sum(), t),
        lambda: torch.func.hessian(lambda t: layer(t).sum())(t),
    ):
        with pytest.raises(RuntimeError, match="first derivatives only"):
            second()


@pytest.mark.parametrize("backend", [None, "aer"])
def test_probabilities_are_never_negative(backend):
    x, circuit = ParameterVector("x", 2), QuantumCircuit(3)
    circuit.ry(x[0], 0)
    circuit.cx(0, 1)
    circuit.cry(x[1], 1, 2)
    torch.manual_seed(0)
    layer = QuantumLayer(circuit, x, observables="probabilities", backend=backend)
    assert layer(torch.rand(20, 2, requires_grad=True)).min() >= 0


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    layer, t = cosine_layer()
    with torch.no_grad(), pytest.raises(RuntimeError, match="cannot record it"):
        torch.jit.trace(layer, t)


def test_a_large_batch_has_the_gradients_of_its_parts():
    _, layer = layer_of()
    x = torch.rand(20_000, 2, dtype=torch.float64, requires_grad=True)
    whole = torch.autograd.grad(layer(x).square().sum(), (x, layer.weight))
    loss = sum(layer(part).square().sum() for part in x.split(1000))
    torch.testing.assert_close(whole, torch.autograd.grad(loss, (x, layer.weight)))


@pytest.mark.parametrize("fed", [0, 6])
def test_a_circuit_may_lack_inputs_or_weights(fed):
    circuit = real_amplitudes(2, reps=2)
    layer = QuantumLayer(circuit, circuit.parameters[:fed]).double()
    x = torch.rand(fed, dtype=torch.float64, requires_grad=True)

    def call(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    assert torch.autograd.gradgradcheck(call, (x, layer.weight))


def test_a_hybrid_network_trains_exactly_and_runs_on_a_fake_device():
    inputs, circuit = ParameterVector("x", 2), QuantumCircuit(2)
    for qubit, angle in enumerate(inputs):
        circuit.ry(angle, qubit)
    torch.manual_seed(0)
    layer = QuantumLayer(circuit.compose(real_amplitudes(2, reps=1)), inputs)
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), layer, torch.nn.Linear(2, 2))
    rows = torch.rand(120, 2) * 2 - 1
    rows += 0.2 * rows.sign()
    labels = (rows.prod(dim=1) > 0).long()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(rows[:80]), labels[:80]).backward()
        optimizer.step()
    layer.set_params(backend="fake:manila", shots=1024, random_state=0)
    with torch.no_grad():
        assert (network(rows[80:]).argmax(dim=1) == labels[80:]).float().mean() >= 0.95
    assert layer.executor.usage.circuits == 40


def test_only_gradients_that_are_wanted_are_paid_for():
    _, layer = layer_of(shots=16)
    x, costs = torch.rand(3, 2), []
    for by_weight, by_x in [(False, False), (True, False), (True, True)]:
        layer.requires_grad_(by_weight)
        before, plan = layer.executor.usage.circuits, layer.plan(x.requires_grad_(by_x))
        layer(x)
        assert layer.executor.usage.circuits - before == plan.circuits
        costs.append(plan.circuits)
    assert 3 == costs[0] < costs[1] < costs[2]


def test_it_is_an_ordinary_module():
    _, layer = layer_of()
    x, file = torch.rand(4, 2), io.BytesIO()
    assert layer(x).dtype == torch.float32
    assert layer(x[:0]).shape == (0, 2)
    torch.testing.assert_close(copy.deepcopy(layer)(x), layer(x))
    torch.save(layer.state_dict(), file)
    file.seek(0)
    assert list(torch.load(file)) == ["weight"]
    layer.shots = 100
    assert layer.executor.shots == 100
    assert QuantumLayer(real_amplitudes(3))().shape == (3,)


def test_refusals():
    circuit, layer = layer_of()
    with pytest.raises(ValueError, match=r"`x` must have shape \(..., 2\)"):
        layer(torch.rand(4, 3))
    with pytest.raises(ValueError, match="must be finite"):
        layer(torch.tensor([0.0, torch.nan]))
    with pytest.raises(ValueError, match="`inputs` must be parameters of the circuit"):
        QuantumLayer(circuit, ParameterVector("y", 2))
    with pytest.raises(ValueError, match="neither inputs nor weights"):
        QuantumLayer(circuit, weights=circuit.parameters[:1])
