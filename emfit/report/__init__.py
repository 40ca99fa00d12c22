"""What goes out: tables, plots, rows and the model file."""
