"""Measurements as a value that a user keeps.

`measurements` is the public class. `replay` is its engine, which finds rows with `lookup`.
`collecting` follows jobs that are still queued, `foreign` takes in counts from elsewhere,
`tables` lists a record, and `file` is its stored format.
"""
