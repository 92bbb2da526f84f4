"""What training asks of a CPU or a GPU, and how a GPU is opened."""
