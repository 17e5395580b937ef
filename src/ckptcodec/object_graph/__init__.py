"""The objects that a TF2 or Keras checkpoint was saved from."""
