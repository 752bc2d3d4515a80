"""Graphs from time series, and the distance between two graphs. A series array has a row per component."""
