"""Train exactly, see what a device would cost, run there within a budget, and check the state."""

from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    get_backend,
    make_xor,
    resumable,
    tomography,
    xor_qelm,
)

# A simulation of an IBM device. With a saved account, "ibm:NAME" is the real one.
backend = get_backend("fake:manila")

X, y = make_xor(random_state=0)
model = xor_qelm(trotter_steps=4, trotter_fitted=True).fit(X[:288], y[:288])
X_test, y_test = X[288:320], y[288:320]
print(f"Exact accuracy: {model.score(X_test, y_test):.3f}")

options = ExecutionOptions(budget=Budget(circuits=100), readout_mitigation=True)
model.set_params(backend=backend, shots=1024, execution=options)
print("Plan:", model.plan_predict(X_test))

# On a real device, running the script again after a failure repeats no finished job.
with resumable():
    print(f"Accuracy on {backend.name}: {model.score(X_test, y_test):.3f}")
    print(tomography(model.bind(X_test[0]), backend, qubits=[0, 1], shots=1024))
print("Used:", model.usage_)
