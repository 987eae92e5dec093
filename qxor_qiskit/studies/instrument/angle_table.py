"""A circuit as a table of angles and pulse widths, for entry into an instrument by hand."""

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit, transpile

from qxor_nmr import NMRDevice
from qxor_nmr.pulse.sequencer import read_circuit
from qxor_nmr.spinq.gates import gate_target, to_gates
from qxor_nmr.spinq.tasks import check_two_spins
from qxor_nmr.target import build_target

COLUMNS = ["step", "gate", "spin", "control", "radians", "degrees", "pulse_µs", "delay_µs"]


def angle_table(circuit: QuantumCircuit, device: str | NMRDevice = "gemini-lab") -> pd.DataFrame:
    """The gates of a bound circuit as written, each pulse of width |angle| / pi * t_pi.

    Gates of one step can be entered together. Rz takes no pulse, and a CNOT the delay 1 / (2 J).
    """
    device = check_two_spins(NMRDevice.load(device))
    device.check_width(circuit.num_qubits)
    native = transpile(circuit, target=gate_target(build_target(device)), optimization_level=0)
    read_circuit(native, device)
    rows = []
    for gate in to_gates(native):
        spin = device.spins[gate.qubitIndex]
        row: dict[str, object] = {
            "step": gate.timeslot + 1,
            "gate": gate.type,
            "spin": device.spin_names[gate.qubitIndex],
        }
        if gate.type == "CNOT":
            row["control"] = device.spin_names[gate.controlQubit]
            row["delay_µs"] = 1e6 / (2 * abs(device.j_hz(0, 1)))
        else:
            row["radians"], row["degrees"] = np.radians(gate.angle), gate.angle
            row["pulse_µs"] = abs(gate.angle) / 180 * spin.t_pi_s * 1e6 * (gate.type != "Rz")
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["step", "spin"], ignore_index=True)
