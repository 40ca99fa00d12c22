"""Putting a fitted model to work. Results come as blocks of rows, so memory does not grow with the data."""
