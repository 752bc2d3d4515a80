"""The engine that runs kernels as Spark tasks."""
