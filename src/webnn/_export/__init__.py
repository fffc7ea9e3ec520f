"""Writing a graph in a form that runs elsewhere."""
