"""Which arguments each operation accepts, and the shapes of its results.

The client applies these rules to raise at the call and to know shapes without waiting. The server
applies them again, since it trusts no client. They know neither protobuf nor any backend.
"""
