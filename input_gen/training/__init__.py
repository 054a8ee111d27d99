"""Everything that needs the estimator: the bridge to it, models, devices, training and export."""
