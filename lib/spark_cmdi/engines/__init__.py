"""What runs the stages: threads in this process, or Spark."""
