"""Contexts, tensors and compiled graphs: order, lifetimes, errors and the choice of device."""
