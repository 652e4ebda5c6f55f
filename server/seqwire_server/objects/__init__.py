"""What a session holds: tensors, layers, descriptors and optimisers, its handles and its quota."""
