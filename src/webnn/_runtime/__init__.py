"""Contexts, tensors, compiled graphs and the executor: order, lifetimes, errors and the choice of device.

The public classes show users nothing of the runtime. The layers above reach it through the functions that follow each
class, such as `backend_of(context)`, `live_storage(...)` and `executable_of(...)`, and through internal objects.
"""
