"""The model file: reading, validating and writing it."""
