"""One function with a series prior and a Gaussian likelihood: signals in white noise."""
