"""Compiled loops. They see arrays only."""
