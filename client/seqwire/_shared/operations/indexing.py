"""Reading and writing by indexes."""
