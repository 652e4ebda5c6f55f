"""The `seqwire` command. It needs only the client's packages, and loads the server to serve."""
