"""What the readers of edges and of nodes share: opening files, splitting rows, and telling what each column is."""
