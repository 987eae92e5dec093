"""The `qxor` command: parse, call the library, print.

`app` lists the commands. They live in `start`, `fit`, `predict`, `tomography`, `backends`, `study`
(with `study_arguments`), and for NMR in `calibrate` and `instrument`. They import the library only
when they run, to keep `--help` quick.

They share `common` (single options and printing), `groups` (options that are used together) and
`estimators` (from options to an estimator).
"""
