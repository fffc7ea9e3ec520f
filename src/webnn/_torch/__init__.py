"""PyTorch as a front end: `torch.export` captures a module, and PyTorch's ONNX exporter hands it to our importer.

`conversion.py` is the way in, and can be imported without PyTorch. Most other modules here import it.
"""
