"""Where a run's parameters are kept, and how trainers share them."""
