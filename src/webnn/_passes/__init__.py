"""Functions from graph to graph, written with the operators themselves and free of any engine."""
