"""Many fits: batches on one host, configs, and clusters."""
