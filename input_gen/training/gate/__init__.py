"""Refuses a period of training that leaves the model worse."""
