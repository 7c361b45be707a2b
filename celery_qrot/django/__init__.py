"""Everything that needs Django: the store, the admin and the commands."""
