"""v3: ``SavedTensorSlices`` records, in a table or a stream."""
