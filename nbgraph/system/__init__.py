"""The process and its machine: the memory budget, threads, standard streams, locks and durable files."""
