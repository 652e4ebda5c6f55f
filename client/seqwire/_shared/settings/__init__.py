"""The settings of the objects that a server holds, which check themselves on both sides."""
