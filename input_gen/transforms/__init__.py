"""What each transform does to decoded examples. `plan.py` says where that runs."""
