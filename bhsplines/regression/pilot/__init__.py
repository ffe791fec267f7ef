"""The pilot of a regression: Gaussian fits of its mean and of its sigma, from which every block starts."""
