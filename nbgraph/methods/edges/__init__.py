"""Edge models such as ComplEx and TransE. Each is an operator, a comparator and a loss."""
