"""The jobs: read, compute, publish."""
