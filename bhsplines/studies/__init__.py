"""Tools for simulation studies."""
