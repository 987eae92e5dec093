"""Files in and out.

`csv` reads tables, `pipelines` turns their columns into numbers, and `model_file` stores models.
`qasm_import` (with `qasm_version_3`) and `qasm_export` read and write OpenQASM. `writing` writes
CSV, and guards against overwriting.
"""
