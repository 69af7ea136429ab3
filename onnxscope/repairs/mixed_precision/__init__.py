"""Restores the nodes of a quantized or float16 model that cost the most accuracy."""
