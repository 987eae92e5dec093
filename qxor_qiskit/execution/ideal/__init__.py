"""Engines without a device: `approximate` means, and `drawing` of ideal shots around any means.

Both take their gradients from `shifted`.
"""
