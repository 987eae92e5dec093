"""A parameterised circuit as a PyTorch module. It needs the `torch` extra.

`layer` is the module, with its first derivatives. `derivatives` gives those of any order.
"""

try:
    from qxor_qiskit.torch.layer import QuantumLayer
except ModuleNotFoundError as error:
    error.add_note("qxor_qiskit.torch needs PyTorch: pip install 'qxor-qiskit[torch]'")
    raise

__all__ = ["QuantumLayer"]
