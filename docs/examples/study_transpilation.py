"""Find the circuit that does best under a device's noise, and run it."""

from qxor_qiskit import make_xor, transpile_study, xor_qelm
from qxor_qiskit.report.study_transpile import plot_trade_off

DEVICE = "fake:manila"

X, y = make_xor(random_state=0)
model = xor_qelm()
study = transpile_study(model, [DEVICE], X, y, levels=[2], steps=[3, 4], noise=True, max_rows=20)
columns = ["circuit", "steps", "two_qubit_gates", "trotter_error", "feature_error", "recommended"]
print(study.table[columns].to_string(index=False))
plot_trade_off(study).savefig("trade-off.png")

model.set_params(**study.recommend(DEVICE), shots=1024, measure_once=True).fit(X[:288], y[:288])
print(f"Accuracy with the recommended circuit: {model.score(X[288:], y[288:]):.3f}")
