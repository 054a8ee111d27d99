"""What each transform does to decoded examples, in the graph. `chains/` says where that runs."""
