"""The other packages that the speed benchmarks run, each in a process of its own interpreter."""
