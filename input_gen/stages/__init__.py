"""What happens to rows between reading and the shuffle. `plan.py` puts the stages in order."""
