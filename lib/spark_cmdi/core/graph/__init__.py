"""From points to a weighted neighbour graph."""
