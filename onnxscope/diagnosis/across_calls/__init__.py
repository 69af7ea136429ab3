"""The rules across calls, which say whether the loop around a model is right."""
