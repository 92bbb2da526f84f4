"""Writers of vectors, results and edge lists, in formats that other tools open."""
