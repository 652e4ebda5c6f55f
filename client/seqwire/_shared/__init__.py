"""What the client and the server both use: the table of operations, wire and file formats.

It is the only private part of the client that the server may import. It imports nothing of either,
apart from `seqwire.errors` and the protocol's stubs.
"""
