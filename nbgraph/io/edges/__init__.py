"""Reading graphs. `reader.read_files` is the entry point, and each format has a function that yields batches."""
