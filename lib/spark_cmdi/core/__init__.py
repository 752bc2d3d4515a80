"""Kernels: arrays in, arrays out. No Spark and no files."""
