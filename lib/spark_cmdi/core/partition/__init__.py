"""From a weighted graph to the partition of greatest decoding information."""
