"""What a backend gave, kept as it came.

`outcomes` holds the results of some circuits. `records` says which circuits, rows and jobs those
belong to, and `row_keys` lets a row be found again. `paid` announces calls on hardware. The package
`records` builds on all this.
"""
