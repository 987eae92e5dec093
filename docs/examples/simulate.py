"""Train on your own data, check what shot noise does, and save the model."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from qxor_qiskit import QELMClassifier, VQCClassifier, diagnose, load_model, save_model

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

vqc = VQCClassifier(random_state=0).fit(X_train, y_train)
print(f"VQC accuracy: {vqc.score(X_test, y_test):.3f}")

qelm = QELMClassifier(n_qubits=6, random_state=0).fit(X_train, y_train)
print(qelm.reduction_)
print(f"QELM accuracy: {qelm.score(X_test, y_test):.3f}")

shots = diagnose(qelm, X_train).shots_needed
print(f"On Aer with {shots} shots: {qelm.set_params(shots=shots).score(X_test, y_test):.3f}")

save_model(qelm, "wine.qxor")
print("From the saved model:", load_model("wine.qxor").predict(X_test[:5]))
