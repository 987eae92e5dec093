"""Rewrites that keep a circuit's meaning.

`normal_form` writes any circuit in known operations, with the help of `evolutions`. `rewriting`
decomposes and renames rotations, and `light_cone` finds the gates that an observable depends on.
"""
