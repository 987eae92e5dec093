"""Run by the vendor's Python: sends gates to a port on loopback, and prints the probabilities."""

import json
import sys
from unittest.mock import MagicMock

# spinqit imports PyTorch, which its NMR client never uses.
torch = MagicMock(Tensor=type("Tensor", (), {}))
torch.nn.Module = torch.autograd.Function = object
sys.modules.update({"torch": torch, "torch.autograd": torch.autograd, "torch.nn": torch.nn})

import spinqit  # noqa: E402

port, width, gates, *measured = json.loads(sys.argv[1])
circuit = spinqit.Circuit()
qubits = circuit.allocateQubits(width)
for name, spins, angles in gates:
    circuit << (getattr(spinqit, name), [qubits[spin] for spin in spins], *angles)
config = spinqit.NMRConfig()
config.configure_ip("127.0.0.1")
config.configure_port(port)
config.configure_account("ada", "correct horse")
config.configure_task("name", "description")
config.configure_shots(1000)
if measured:
    config.configure_measure_qubits(measured)
result = spinqit.get_nmr().execute(spinqit.get_compiler("native").compile(circuit, 0), config)
print("RESULT", json.dumps(result.probabilities))
