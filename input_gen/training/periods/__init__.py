"""A model folder's earlier states: keeping them, serving one, and going back to one."""
