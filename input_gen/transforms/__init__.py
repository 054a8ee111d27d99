"""What each transform does to decoded examples, in the graph. `stages/` says where that runs."""
