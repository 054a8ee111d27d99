"""Images in the graph, for exports and wherever else there is no Python."""
