"""The hierarchy above the cells, and the choice of clusters from it."""
