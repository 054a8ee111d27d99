"""What a model folder knows of its data, and the checks that later data must pass."""
