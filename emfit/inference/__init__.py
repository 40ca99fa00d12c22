"""How sure a fit is, and how it was reached."""
