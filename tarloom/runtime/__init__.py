"""What workers share: statistics, shuffle batches, progress and work folders."""
