"""Two-part code lengths, in bits, for every level of a hierarchy."""
