"""Tomography and feature diagnostics."""
