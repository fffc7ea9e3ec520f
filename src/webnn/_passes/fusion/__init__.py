"""Rewrites that find a larger operator, usually a composite, in a pattern of smaller ones."""
