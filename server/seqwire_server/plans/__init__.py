"""Calls of operations, checked and run: one at a time (`call`), or as a list (`plan`).

Everything that a client sent is distrusted here, and a refused call changes nothing.
"""
