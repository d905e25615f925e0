"""Orders the samples, finds the shard boundaries, checks and plans the job, and writes the shards."""
