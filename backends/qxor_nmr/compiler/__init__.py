"""Transpiler plugins that choose how a circuit is played."""
