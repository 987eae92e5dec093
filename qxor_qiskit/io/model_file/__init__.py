"""Model files.

`document` saves and loads one, and `earlier` completes one of an earlier release.
A file holds `values`, among them `circuits` and `sklearn_objects`.
`sklearn_private` checks the insides of those objects.
"""
