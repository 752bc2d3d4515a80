"""Users' files and tables: reading input, writing runs."""
