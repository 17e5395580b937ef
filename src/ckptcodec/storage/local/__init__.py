"""The local disk, and replacing its files safely."""
