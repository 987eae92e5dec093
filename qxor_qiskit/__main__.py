"""`python -m qxor_qiskit` is the `qxor` command."""

from qxor_qiskit.cli.app import main

if __name__ == "__main__":
    main()
