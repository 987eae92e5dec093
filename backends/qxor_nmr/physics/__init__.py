"""Spin dynamics as plain array code."""
