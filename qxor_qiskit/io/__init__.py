"""Files in and out.

`csv` reads tables, with `formats` to open their files and `gap_codes` for numbers such as -999.
`series` reads time series from them, in the order that `time_columns` finds.
`pipelines` turns a table's columns into numbers, and `model_file` stores models.
`qasm_import` (with `qasm_version_3`) and `qasm_export` read and write OpenQASM. `writing` writes
CSV, and guards against overwriting.
"""
