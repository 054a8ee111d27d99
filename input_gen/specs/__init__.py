"""What a feature is, and how structures of them are matched, checked and stored."""
