"""Data in files: finding them, the containers that hold examples, and their payloads."""
