"""The database: what ticks write, and what pages, commands and metrics read."""
