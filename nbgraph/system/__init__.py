"""What depends on the operating system: memory, cores, locks and durable files."""
