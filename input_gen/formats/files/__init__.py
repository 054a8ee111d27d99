"""What the formats that lie in files have in common."""
