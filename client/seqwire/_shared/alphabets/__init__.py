"""`text.Alphabet`, and the files that it is read from. The server reads those of model folders."""
