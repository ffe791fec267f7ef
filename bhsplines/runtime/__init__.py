"""Devices, compiled programs and threads."""
