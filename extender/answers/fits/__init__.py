"""What would start at once."""
