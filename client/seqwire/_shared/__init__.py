"""What the client and the server both use: argument and shape rules, wire formats and file formats.

It is the only private part of the client that the server may import. It imports nothing of either,
apart from `seqwire.errors` and the protocol's stubs.
"""
