"""The nodes' labels and features, from files and arrays."""
