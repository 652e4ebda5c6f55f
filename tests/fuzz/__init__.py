"""A structure-aware fuzzer. `make fuzz` runs it, and test_fuzz.py a few hundred requests of it.

script, seeds, members   valid sequences of commands
mutations                what is done to them, by the protobuf descriptors
cases                    a request for each seed and number
campaign                 sends them, and judges the answers
server, serve            the server that it starts for that
bystander                a session beside them, whose results must stay right
"""
