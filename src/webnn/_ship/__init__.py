"""`webnn ship`: from a transformers model to a folder with its export, its pipeline and a page."""
