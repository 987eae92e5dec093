"""One process of a run that spans several. The stand-in's ledger goes from one to the next."""

import os
import pickle
import sys
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.svm import SVC

from qxor_qiskit import ExecutionOptions, QELMClassifier, load_measurements
from tests.conformance.cloud.services import serving

X, Y = (part[::5] for part in load_iris(return_X_y=True))
LEDGER = Path("ledger.pickle")


def main(step, name):
    if step == "fit":
        data = load_measurements("run.qxm")
        for readout in ({"C": 3.0}, {"C": 100.0}, {"readout": SVC(C=10)}):
            model = QELMClassifier(2, backend=data, **readout).fit(X[::2], Y[::2])
            assert model.score(X[1::2], Y[1::2]) > 0.7
        return
    with serving(name, Path.cwd()) as service:
        if step == "submit":
            service.queue_polls, options = 3, ExecutionOptions(max_circuits=40)
            model = QELMClassifier(2, backend=service.name, shots=400, execution=options)
            model.measure(X, wait=False).save("run.qxm")
        else:
            service.jobs = pickle.loads(LEDGER.read_bytes())
            if step == "die":
                service.faults["poll", 6] = lambda: os._exit(9)
            load_measurements("run.qxm").collect().save("run.qxm")
        LEDGER.write_bytes(pickle.dumps(service.jobs))


if __name__ == "__main__":
    main(*sys.argv[1:])
