"""Calibration experiments, their fits, and fitting a device to measured states."""
