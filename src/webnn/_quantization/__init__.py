"""`webnn.quantize`: of the weights alone, or with calibration data of the activations too."""
