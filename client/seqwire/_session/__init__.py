"""Sessions: opening one, and what is done through it."""
