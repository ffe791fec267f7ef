"""The robust model: sigma and the mean as two blocks, and then the errors' law. See docs/method.md."""
