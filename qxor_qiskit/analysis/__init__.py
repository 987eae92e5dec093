"""Looking inside a model: `diagnostics` of its features, `tomography` with its `state_fit`, and
`plans` that compare what it costs on several backends.
"""
