"""What lies behind the names that the stand-in shares with CuPy."""
