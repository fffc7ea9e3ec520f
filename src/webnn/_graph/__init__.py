"""The bottom layer: data types, sizes, descriptors and immutable graphs. It knows no operator by name."""
