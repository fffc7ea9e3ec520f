"""The functions of `webnn.ops`. Those that the spec lacks have the names and arguments of PyTorch's."""
