"""The arithmetic of scaling. Standard library only; time is always an argument."""
