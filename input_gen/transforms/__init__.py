"""What each transform does to decoded examples. `stages/` says where that runs."""
