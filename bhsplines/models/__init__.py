"""The models that users call; they assemble the layers below."""
