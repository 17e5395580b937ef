"""What TensorFlow's formats share: messages, strings, and a table whose first record is special."""
