"""What every layer needs: errors, modes, small files, digests and the machine's limits."""
