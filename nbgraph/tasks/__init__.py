"""What users ask of a trained model: recommendations, similar nodes and explanations."""
