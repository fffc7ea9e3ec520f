"""Decoders that write one token at a time, with a KV cache. `runtime/decoder.mjs` runs the graphs made here."""
