"""Reading tables as people save them.

`sources` gives the rows of a file, `header` finds the table among them, `cells` streams it, and
`parsing` interprets each cell. `reading` makes training data of the table, and `inputs` makes rows
to predict. `notes` holds what the user is told or asked.
"""
