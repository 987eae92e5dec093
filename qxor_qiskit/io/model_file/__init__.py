"""Model files.

`document` saves and loads one, and `version_1` completes an early one.
A file holds `values`, among them `circuits` and `sklearn_objects`.
`sklearn_private` checks the insides of those objects.
"""
