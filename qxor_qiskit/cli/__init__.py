"""The `qxor` command: parse, call the library, print."""
