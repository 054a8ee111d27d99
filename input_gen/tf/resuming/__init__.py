"""Where an Estimator's training goes on in its data."""
